import collections
import gc
import os
import subprocess
import weakref
from pathlib import Path

import hipshare
import numpy as np
import pytest
from support import PATIENCE, ROOT, arrays, eventually, numbers, read


@pytest.fixture
def echo(name):
    """Gives what arrives for a message."""
    with hipshare.Sender(name) as sender, hipshare.Receiver(name) as receiver:

        def echo(message):
            sender.send(message, timeout=PATIENCE)
            return receiver.receive(timeout=PATIENCE).message

        yield echo


PLAIN = [
    None,
    True,
    -(2**63),
    2**64 - 1,
    float("inf"),
    0.1,
    1 - 2j,
    "",
    "ü\0🙂",
    b"\0\xff" * 5000,
    (),
    [],
    {},
    [(1, [2, (3,)]), [(), []]],
    {1: (2,), (3, (4,)): [5], None: {"": b""}, 0.5: False},
    [(index, str(index)) for index in range(70_000)],
]


@pytest.mark.parametrize("value", PLAIN, ids=range(len(PLAIN)))
def test_plain_values_arrive_with_their_types(echo, value):
    assert repr(echo(value)) == repr(value)


def test_other_kinds_of_plain_value_arrive_as_the_basic_ones(echo):
    point = collections.namedtuple("Point", "x y")(np.float32(0.5), np.bool_(True))
    sent = collections.OrderedDict({np.int64(3): point, "bytes": bytearray(b"ab")})
    assert repr(echo(sent)) == repr({3: (0.5, True), "bytes": b"ab"})


def test_arrays_of_any_library_arrive_in_their_places(echo, pool):
    ours, square = numbers(6), arrays().arange(9, dtype="float32").reshape(3, 3)
    sent = {
        "ours": [ours, ours],
        "views": (square.T, square[::2, ::-1]),
        "small": [np.array(7), np.zeros((0, 2))],
    }
    got = echo(sent)
    assert got["ours"][0].data_ptr() == got["ours"][1].data_ptr() and got["ours"][0].readonly
    assert read(got["ours"][1]).tolist() == list(range(6))
    assert [read(view).tolist() for view in got["views"]] == [square.T.tolist(), [[2, 1, 0], [8, 7, 6]]]
    assert [(small.shape, read(small).sum()) for small in got["small"]] == [((), 7), ((0, 2), 0)]


def test_pytorchs_tensors_go_and_come_back(echo, device):
    torch = pytest.importorskip("torch")
    from hipshare.torch import wrap

    weight = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16, device=device))
    got = wrap(echo({"weight": weight, "rest": [(torch.tensor(3, device=device), "text")]}))
    assert torch.equal(got["weight"], weight) and got["weight"].dtype == torch.bfloat16
    assert got["rest"] == [(3, "text")] and isinstance(got["rest"][0][0], torch.Tensor)


def test_our_memory_is_not_copied_and_any_other_is_before_send_returns(name, pool):
    with hipshare.Sender(name, when_full="drop_oldest") as sender, hipshare.Receiver(name) as receiver:
        view, other = arrays().from_dlpack(pool.zeros(1 << 20, "int32")), arrays().ones(1 << 22, "int32")
        sender.send([view[5:], other])
        other[:] = 2
        del view
        in_place, copied = receiver.receive(timeout=PATIENCE).message
        assert pool.occupied == 4 << 20 and in_place.shape == ((1 << 20) - 5,)
        assert (read(copied) == 1).all()
    del in_place
    eventually(lambda: pool.occupied == 0)


def test_what_cannot_be_sent_is_refused_and_takes_no_number(name):
    loop = []
    loop.append(loop)
    with hipshare.Sender(name) as sender, hipshare.Receiver(name) as receiver:
        for error, words, value in [
            (TypeError, "a set is not", {1}),
            (TypeError, "a function is not", [numbers(1), lambda: 0]),
            (TypeError, "Tensor is not a plain value", {numbers(1): 0}),
            (TypeError, "datetime64", np.datetime64(5, "ns")),
            (TypeError, "mask", [np.ma.array([1, 2], mask=[0, 1])]),
            (ValueError, "64 bits", 2**64),
            (ValueError, "hold themselves", loop),
            (BufferError, "DLPack", [np.array(["text"])]),
        ]:
            with pytest.raises(error, match=words):
                sender.send(value)
        assert sender.send(numbers(1)) == 0 and sender.send([numbers(1)]) == 1
        lone, listed = receiver.receive(), receiver.receive()
        assert lone.tensor is lone.message and listed.message is listed.message
        with pytest.raises(TypeError, match="frame.message"):
            _ = listed.tensor


def test_a_frame_inside_its_own_message_is_collected(name):
    class Witness:
        pass

    with hipshare.Sender(name) as sender, hipshare.Receiver(name) as receiver:
        sender.send([])
        frame, witness = receiver.receive(), Witness()
    frame.message.extend([frame, witness])
    witness = weakref.ref(witness)
    del frame
    gc.collect()
    assert witness() is None


def test_rust_reads_pythons_messages_and_python_reads_rusts(name):
    worker = Path(os.environ.get("RUST_WORKER", ROOT / "target/debug/examples/brightness"))
    if not worker.exists():
        pytest.skip("needs the example that `cargo test` builds")
    with hipshare.Queue(name) as jobs, hipshare.Queue(f"{name} results") as results:
        jobs.put({"time": 1.5, "size": (2, 2), "image": np.array([[1, 2], [3, 6]], "uint8"), "other": [()]})
        jobs.put(None)
        subprocess.run([worker, name, results.name], timeout=PATIENCE, check=True)
        with results.get(timeout=PATIENCE) as item:
            assert read(item.message["job"].pop("image")).tolist() == [[1, 2], [3, 6]]
            assert item.message == {"job": {"size": [2, 2], "time": 1.5}, "brightness": 3.0}
