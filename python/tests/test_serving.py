"""`hipshare.serve`. The rules for folders and files are tested through the command, in tests/command/serve."""

import contextlib
import ctypes
import json
import os
import signal
import struct
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import hipshare
import numpy as np
import pytest
from support import eventually, read


def stored(tensors, metadata=None):
    """A safetensors file from {name: (dtype, shape, bytes)}."""
    header, size = {"__metadata__": metadata}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [size, size + len(data)]}
        size += len(data)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(data for _, _, data in tensors.values())


def one_byte(name, value):
    return stored({name: ("U8", [1], bytes([value]))})


def values(weights):
    return {name: read(tensor).item() for name, tensor in weights.items()}


def test_a_path_or_several_are_served_read_only_with_their_metadata(name, tmp_path):
    first, second = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    first.write_bytes(stored({"a": ("U8", [1], b"\1")}, {"step": "7"}))
    second.write_bytes(one_byte("b", 2))
    assert values(hipshare.serve(str(first), name)) == {"a": 1}
    for source in (tmp_path, [first, str(second)]):
        weights = hipshare.serve(source, name, device=0)
        assert values(weights) == values(hipshare.attach(name)) == {"a": 1, "b": 2}
        assert weights["a"].readonly
        assert weights.metadata == {"step": "7"}


def test_the_serving_process_cannot_write_the_weights(cpu, name, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(one_byte("w", 1))
    weights = hipshare.serve(tmp_path, name)
    with open("/dev/zero", "rb", buffering=0) as zeros, pytest.raises(OSError, match="Bad address"):
        zeros.readinto((ctypes.c_char * 1).from_address(weights["w"].data_ptr()))


def test_packed_four_bit_floats_reach_pytorch_and_come_back(name, tmp_path):
    torch = pytest.importorskip("torch")
    (tmp_path / "model.safetensors").write_bytes(stored({"w": ("F4", [2, 8], bytes(range(8)))}))
    packed = torch.from_dlpack(hipshare.serve(tmp_path, name)["w"])
    assert packed.dtype == torch.float4_e2m1fn_x2
    assert packed.view(torch.uint8).tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    back = hipshare.share(packed, copy=True)
    assert (back.dtype, back.shape) == ("float4_e2m1fn_x2", (2, 4))


def test_loads_on_several_threads_keep_their_bytes_apart(name, tmp_path):
    data = [np.random.default_rng(seed).bytes(20_000_001) for seed in range(3)]
    for number, content in enumerate(data):
        (tmp_path / str(number)).write_bytes(stored({"w": ("U8", [len(content)], content)}))
    with ThreadPoolExecutor(3) as threads:
        sets = threads.map(
            lambda number: hipshare.serve(tmp_path / str(number), f"{name} {number}"), range(3)
        )
        assert [read(weights["w"]).tobytes() == content for weights, content in zip(sets, data)] == [True] * 3


def test_each_fault_has_its_exception(name, tmp_path):
    file = tmp_path / "cut"
    file.write_bytes(one_byte("w", 1)[:-1])
    for source, options, kind, cause in [
        (tmp_path / "absent", {}, FileNotFoundError, "absent"),
        ("absent.safetensors", {}, FileNotFoundError, "cannot open absent"),
        (tmp_path, {}, FileNotFoundError, "no .safetensors file"),
        (file / "below", {}, NotADirectoryError, "below"),
        (file, {}, ValueError, "cut off"),
        ([], {}, ValueError, "nothing to serve"),
        (file, {"revision": "main"}, ValueError, "revision"),
        ([7], {}, TypeError, "int"),
    ]:
        with pytest.raises(kind, match=cause):
            hipshare.serve(source, name, **options)


def while_loading(folder, name, action):
    """Serves 4 GiB of holes, and has another thread act as soon as they are being read."""
    file, size = folder / "model.safetensors", 4 << 30
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    file.write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate(file, 8 + len(header) + size)

    def act():
        eventually(is_loading)
        action(file)

    thread = threading.Thread(target=act)
    thread.start()
    try:
        hipshare.serve(folder, name)
    finally:
        thread.join()


def is_loading():
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if (thread / "comm").read_text() == "hipshare-upload\n":
                return True
    return False


@pytest.mark.parametrize(
    ("action", "kind", "cause"),
    [
        (lambda _: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt, None),
        (lambda file: os.truncate(file, 1000), ValueError, "changed while it was read"),
    ],
    ids=["Ctrl-C", "truncated"],
)
def test_a_load_that_is_cut_short_publishes_nothing(name, tmp_path, action, kind, cause, ctrl_c):
    with pytest.raises(kind, match=cause):
        while_loading(tmp_path, name, action)
    eventually(lambda: not is_loading())
    with pytest.raises(hipshare.NotFoundError):
        hipshare.attach(name)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Stands in for huggingface_hub, with one repository whose `files` the test gives."""
    hub = types.SimpleNamespace(files={}, is_online=True, folder=tmp_path / "snapshots" / "c0ffee")

    def snapshot_download(model, revision, allow_patterns):
        assert model == "org/model" and revision in ("v2", "c0ffee")
        for file, content in hub.files.items():
            if hub.is_online and any(fnmatch(file, pattern) for pattern in allow_patterns):
                (hub.folder / file).parent.mkdir(parents=True, exist_ok=True)
                (hub.folder / file).write_bytes(content)
        return str(hub.folder)

    def list_repo_files(model, revision):
        assert (model, revision) == ("org/model", "c0ffee")
        if not hub.is_online:
            raise ConnectionError
        return list(hub.files)

    hub.snapshot_download, hub.list_repo_files = snapshot_download, list_repo_files
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    return hub


@pytest.mark.parametrize(
    "wanted",
    [
        {"model.safetensors": one_byte("w", 1)},
        {"model.safetensors.index.json": b'{"weight_map": {"w": "[1]"}}', "[1]": one_byte("w", 1)},
        {"config.json": b'{"transformers_weights": "a/b.safetensors"}', "a/b.safetensors": one_byte("w", 1)},
    ],
    ids=["one file", "sharded", "named by the config"],
)
def test_only_what_is_served_is_downloaded_and_it_serves_again_offline(name, hub, wanted):
    wanted = {"config.json": b"{}"} | wanted
    others = ["model.fp16.safetensors", "adapter_model.safetensors", "onnx/model.safetensors", "README.md"]
    hub.files = wanted | dict.fromkeys(others, one_byte("w", 2))
    for hub.is_online in (True, False):
        assert values(hipshare.serve("org/model", name, revision="v2")) == {"w": 1}
    fetched = {str(file.relative_to(hub.folder)) for file in hub.folder.rglob("*") if file.is_file()}
    assert fetched == set(wanted)


def test_offline_some_files_of_a_model_are_not_taken_for_all(name, hub):
    hub.files = {"a.safetensors": one_byte("a", 1), "b.safetensors": one_byte("b", 2)}
    assert values(hipshare.serve("org/model", name, revision="v2")) == {"a": 1, "b": 2}
    (hub.folder / "b.safetensors").unlink()
    hub.is_online = False
    with pytest.raises(ConnectionError):
        hipshare.serve("org/model", name, revision="v2")


def test_a_path_needs_no_hub_and_an_id_says_that_it_does(name, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="install huggingface_hub"):
        hipshare.serve("model", name)
    Path("model").write_bytes(one_byte("w", 1))
    assert values(hipshare.serve("model", name)) == {"w": 1}
