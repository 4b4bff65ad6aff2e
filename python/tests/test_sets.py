import json
import pickle
import signal
import struct
import subprocess

import hipshare
import numpy as np
import pytest
from support import PATIENCE, arrays, numbers, on_gpu, read


def test_a_set_is_a_mapping_of_read_only_tensors(name):
    own = numbers(3)
    published = hipshare.publish(name, {"z": own, "a/ü\n": np.ones((2, 2))})
    weights = hipshare.attach(name)
    assert (weights.name, weights.version, list(weights)) == (name, published.version, ["z", "a/ü\n"])
    assert weights["z"].data_ptr() == published["z"].data_ptr() != own.data_ptr()
    assert read(weights["a/ü\n"]).tolist() == [[1, 1], [1, 1]]
    assert "b" not in weights and 3 not in weights
    assert weights["z"].readonly and pickle.loads(pickle.dumps(weights["z"])).readonly
    if not on_gpu():
        array = np.from_dlpack(weights["z"])
        assert not array.flags.writeable and hipshare.share(array).readonly
    with pytest.raises(TypeError, match="attach"):
        pickle.dumps(weights)


@pytest.mark.parametrize(("copy", "later"), [(None, [0, 1]), (True, [0, 1]), (False, [7, 7])])
def test_a_version_is_a_snapshot_unless_the_caller_says_otherwise(name, copy, later):
    array = arrays().from_dlpack(numbers(2))
    published = hipshare.publish(name, {"w": array}, copy=copy)
    array.fill(7)
    assert array.tolist() == [7, 7]
    assert read(published["w"]).tolist() == read(hipshare.attach(name)["w"]).tolist() == later


def test_numpy_and_torch_take_an_attached_tensor(name):
    tensor = hipshare.publish(name, {"w": numbers(3)})["w"]
    assert np.asarray(tensor).tolist() == np.array(tensor, dtype=float).tolist() == [0, 1, 2]
    taken = pytest.importorskip("torch").as_tensor(tensor)
    assert (taken.tolist(), taken.data_ptr()) == ([0, 1, 2], tensor.data_ptr())


def write_astray(pipe, name, route):
    import resource

    import torch

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    receiver = hipshare.Receiver(name)
    pipe.send("subscribed")
    tensors = {"set": hipshare.attach(name)["w"], "pickle": pipe.recv(), "frame": receiver.receive().tensor}
    with pytest.raises(RuntimeError, match="CUDA error"):
        torch.from_dlpack(tensors[route]).fill_(7).tolist()


@pytest.mark.parametrize("route", ["set", "pickle", "frame"])
def test_a_stray_write_harms_only_the_writer(name, start, route):
    pytest.importorskip("torch")
    tensor = numbers(3)
    published = hipshare.publish(name, {"w": tensor}, copy=False)
    with hipshare.Sender(name) as sender:
        writer = start(write_astray, name, route)
        writer.receive()
        writer.pipe.send(published["w"])
        sender.send(tensor)
        writer.process.join(PATIENCE)
    assert writer.process.exitcode == (0 if on_gpu() else -signal.SIGSEGV)
    assert read(tensor).tolist() == [0, 1, 2]


def test_tied_weights_are_copied_once(name):
    table = np.arange(12, dtype="float32").reshape(3, 4)
    parts = {
        "row": table[1],
        "in": table,
        "out": table.T,
        "byte": table.view("uint8")[0, 1:],
        "other": table + 1,
    }
    weights = hipshare.publish(name, parts)
    offsets = [weights[key].data_ptr() - weights["in"].data_ptr() for key in ("row", "out", "byte")]
    assert offsets == [16, 0, 1]
    for key, array in parts.items():
        np.testing.assert_array_equal(read(weights[key]), array, strict=True)


def test_readers_keep_the_old_version(name):
    old = hipshare.publish(name, {"w": numbers(2)})
    assert old.is_latest()
    new = hipshare.publish(name, {"w": numbers(3)})
    assert not old.is_latest()
    assert hipshare.attach(name).version == new.version == old.version + 1
    assert read(old["w"]).tolist() == [0, 1]


def test_a_missing_name_is_an_error(name):
    with pytest.raises(hipshare.NotFoundError, match=name):
        hipshare.attach(name)
    with pytest.raises(hipshare.NotFoundError):
        hipshare.attach(name, timeout=0.25)


def publish(pipe, name):
    published = hipshare.publish(name, {"w": numbers(3)})
    pipe.send(published.version)
    pipe.recv()


def attach(pipe, name):
    pipe.recv()
    pipe.send(read(hipshare.attach(name)["w"]).tolist())


def test_a_newcomer_attaches_through_a_survivor(name, start):
    publisher, newcomer = start(publish, name), start(attach, name)
    kept = hipshare.attach(name, timeout=PATIENCE)["w"]
    publisher.kill()
    assert newcomer.ask() == read(kept).tolist() == [0, 1, 2]


def test_the_command_serves_a_safetensors_file(name, tmp_path):
    values = np.arange(6, dtype="float32").reshape(2, 3)
    header = json.dumps({"w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}).encode()
    file = tmp_path / "model.safetensors"
    file.write_bytes(struct.pack("<Q", len(header)) + header + values.tobytes())
    with subprocess.Popen(["hipshare", "serve", file, "--name", name]) as server:
        try:
            weights = hipshare.attach(name, timeout=PATIENCE)
        finally:
            server.kill()
    np.testing.assert_array_equal(read(weights["w"]), values, strict=True)
