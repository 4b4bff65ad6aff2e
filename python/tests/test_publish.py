"""What `publish` takes beside a mapping of arrays."""

import math
import threading
import weakref

import hipshare
import numpy as np
import pytest
from support import PATIENCE, arrays, numbers, read


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_metadata_arrives_with_its_version(name):
    values = {"step": 2**63, "ü": [None, True, -1, 0.5, b"\0", {3: "x"}], "inf": math.inf}
    old = hipshare.publish(name, {}, metadata=values | {"shape": (1, 2), "loss": np.float32(0.5)})
    assert hipshare.attach(name).metadata == values | {"shape": [1, 2], "loss": 0.5}
    assert hipshare.publish(name, {}).metadata == {} and old.metadata["ü"][1] is True


def test_bad_metadata_is_refused_before_an_iterator_is_used(name):
    loop, pairs = [], iter([("w", numbers(1))])
    loop.append(loop)
    for metadata, error in [
        ({"a": {1}}, TypeError),
        ({"a": loop}, ValueError),
        ({"a": 2**64}, ValueError),
        (3, TypeError),
    ]:
        with pytest.raises(error):
            hipshare.publish(name, pairs, metadata=metadata)
    assert list(hipshare.publish(name, pairs)) == ["w"]


def test_an_iterator_may_refill_and_free_its_arrays(name):
    def pairs():
        staging = arrays().zeros(1 << 20, "int32")
        for value in range(3):
            staging.fill(value)
            yield str(value), staging
        last = np.ones(1)
        watch = weakref.ref(last)
        yield "last", last
        del last
        assert watch() is None

    published = hipshare.publish(name, pairs())
    assert [np.unique(read(tensor)).tolist() for tensor in published.values()] == [[0], [1], [2], [1]]


def test_an_iterator_that_fails_publishes_nothing(name):
    old = hipshare.publish(name, {"w": numbers(1)})
    with pytest.raises(ZeroDivisionError):
        hipshare.publish(name, ((str(1 / step), numbers(1)) for step in (1, 0)))
    with pytest.raises(ValueError, match="two tensors"):
        hipshare.publish(name, (("w", numbers(1)) for _ in range(2)))
    with pytest.raises(TypeError, match="name"):
        hipshare.publish(name, [numbers(1)])
    with pytest.raises(ValueError, match="used already"):
        hipshare.publish(name, iter([]))
    assert old.is_latest()


def test_floating_arrays_are_cast(name):
    table = arrays().arange(6.0).reshape(2, 3)
    given = {"in": table, "out": table, "column": table[:, 1], "count": np.arange(2)}
    published = hipshare.publish(name, given, dtype="float16")
    assert [tensor.dtype for tensor in published.values()] == ["float16"] * 3 + ["int64"]
    assert all(read(published[key]).tolist() == array.tolist() for key, array in given.items())
    assert published["in"].data_ptr() == published["out"].data_ptr()
    for options in {"dtype": "int8"}, {"dtype": "float16", "copy": False}:
        with pytest.raises(ValueError, match="cast"):
            hipshare.publish(name, given, **options)


@pytest.mark.parametrize("form", [dict, iter])
def test_torchs_tensors_are_cast_as_torch_casts_them(name, torch, device, form):
    table = torch.nn.Parameter(torch.randn(300, 1000, device=device))
    given = {
        "in": table,
        "out": table.detach(),
        "turned": table.T,
        "host": torch.randn(3),
        "n": torch.tensor(7),
    }
    published = hipshare.publish(name, form(given.items()), dtype=torch.bfloat16)
    for key, tensor in given.items():
        expected = tensor.bfloat16() if key != "n" else tensor
        torch.testing.assert_close(torch.from_dlpack(published[key]), expected.to(device), rtol=0, atol=0)
    assert (published["in"].data_ptr() == published["out"].data_ptr()) == (form is dict)


def test_work_on_any_stream_comes_first(name, torch, gpu):
    for dtype in None, torch.half:
        with torch.cuda.stream(torch.cuda.Stream()):
            tensors = {str(place): torch.zeros(1 << 20, device="cuda") for place in range(4)}
            torch.cuda._sleep(100_000_000)
            torch._foreach_add_(list(tensors.values()), 1)
        published = hipshare.publish(name, tensors, dtype=dtype)
        assert all(read(tensor).all() for tensor in published.values())


def test_tensors_without_dense_memory_are_refused(name, torch):
    from models import Scaled

    freed = torch.ones(3)[1:]
    freed.untyped_storage().resize_(0)
    for tensor, error, words in [
        (torch.ones(1, device="meta"), ValueError, "w is on the meta device"),
        (torch.eye(2).to_sparse(), TypeError, "w is sparse"),
        (Scaled(torch.ones(2), torch.ones(1)), TypeError, "w is a Scaled"),
        (freed, ValueError, "no memory"),
        ("text", TypeError, "w, a str"),
    ]:
        for dtype in None, "float16":
            with pytest.raises(error, match=words):
                hipshare.publish(name, {"w": tensor}, dtype=dtype)


def rank_of_two(pipe, name, rank, store):
    import os

    import torch
    from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    state = {str(how): distribute_tensor(torch.arange(4.0), mesh, [how]) for how in (Replicate(), Shard(0))}
    state["plain"] = torch.arange(4.0)
    gathered = ((k, v.full_tensor() if isinstance(v, DTensor) else v) for k, v in state.items())
    if rank == 0:
        with pytest.raises(TypeError, match="full_tensor"):
            hipshare.publish(name, state)
        sets = hipshare.publish(name, {"R": state["R"]}), hipshare.publish(name, gathered, dtype="float16")
        pipe.send([read(tensor).tolist() for published in sets for tensor in published.values()])
    else:
        list(gathered)
    pipe.recv()


def test_a_sharded_dtensor_is_refused_with_a_remedy_that_works(name, torch, start, tmp_path):
    ranks = [start(rank_of_two, name, rank, tmp_path / "store") for rank in range(2)]
    assert ranks[0].receive() == [[0, 1, 2, 3]] * 4


def test_a_device_may_be_named_as_torch_names_it(name, device):
    for given in 0, np.int64(0), device, f"{device}:0":
        assert hipshare.publish(name, {"w": np.ones(1)}, device=given)["w"].device == 0
    for given in "meta", f"{device}:first":
        with pytest.raises(ValueError, match="no device"):
            hipshare.publish(name, {"w": np.ones(1)}, device=given)


def test_waiting_for_a_newer_version(name):
    old, newer = hipshare.publish(name, {"w": numbers(1)}), []
    with pytest.raises(TimeoutError, match="newer version"):
        old.wait_for_newer(timeout=0.01)
    threading.Timer(0.05, lambda: newer.append(hipshare.publish(name, {"w": numbers(2)}))).start()
    new = old.wait_for_newer(timeout=PATIENCE)
    assert (new.version, read(new["w"]).tolist()) == (2, [0, 1])
