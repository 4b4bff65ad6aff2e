"""What only a GPU can show: addresses across libraries, and the order of streams."""

import multiprocessing
import os
import pickle

import hipshare
import pytest
from support import PATIENCE, eventually, need_gpu, numbers, read

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(autouse=True)
def gpu():
    need_gpu()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def slow_stream(torch):
    """Makes a stream on which what comes next starts a tenth of a second late."""
    # A kernel's first use can wait for the whole device, which would hide a missing order.
    torch.zeros(4, dtype=torch.int32, device="cuda").fill_(1).clone()

    def make():
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(200_000_000)
        return torch.cuda.stream(stream)

    return make


def serve(pipe, name):
    published = hipshare.publish(name, {"w": numbers(64, "float32")})
    pipe.send(len(published))
    pipe.recv()


@pytest.mark.parametrize(
    ("library", "address"),
    [
        ("torch", lambda array: array.data_ptr()),
        ("cupy", lambda array: array.data.ptr),
        ("jax.numpy", lambda array: array.unsafe_buffer_pointer()),
    ],
)
def test_each_library_reads_a_peers_tensor_at_its_address(name, start, library, address):
    start(serve, name)
    module = pytest.importorskip(library)
    tensor = hipshare.attach(name, timeout=PATIENCE)["w"]
    array = module.from_dlpack(tensor)
    assert address(array) == tensor.data_ptr()
    assert float(array.sum()) == 2016
    assert hipshare.share(array, copy=False).data_ptr() == tensor.data_ptr()
    assert read(hipshare.share(array * 2)).sum() == 4032


def test_the_cuda_array_interface_gives_the_same_memory(torch):
    cupy = pytest.importorskip("cupy")
    whole = numbers(12)
    view = hipshare.share(torch.from_dlpack(whole).reshape(3, 4)[1:, ::2])
    for tensor in whole, view:
        assert cupy.asarray(tensor).data.ptr == tensor.data_ptr()
    assert cupy.asarray(view).tolist() == [[4, 6], [8, 10]]


@pytest.mark.parametrize("route", ["pipe", "queue", "dlpack", "interface", "publish", "channel"])
def test_a_reader_comes_after_a_write_on_any_stream(torch, slow_stream, pool, name, route):
    tensor = pool.zeros(4, "int32")
    array = torch.from_dlpack(tensor)
    torch.cuda.synchronize()
    with slow_stream():
        array.fill_(7)
    with torch.cuda.stream(torch.cuda.Stream()):
        if route == "interface":
            assert tensor.__cuda_array_interface__["stream"] is None
        elif route == "pipe":
            pickle.loads(pickle.dumps(tensor))
        elif route == "queue":
            queue = multiprocessing.get_context("spawn").Queue()
            queue.put(tensor)
            queue.get(timeout=PATIENCE)
        elif route == "publish":
            hipshare.publish(name, {"w": tensor})
        elif route == "channel":
            with hipshare.Sender(name) as sender, hipshare.Receiver(name) as receiver:
                sender.send(tensor)
                receiver.receive(timeout=PATIENCE)
        else:
            torch.from_dlpack(tensor)
        # Read through the old array, so that only the route itself can have given the order.
        assert array.tolist() == [7] * 4


def test_another_process_comes_after_a_write_on_a_side_stream(torch, slow_stream, pool, start):
    peer = start(echo)
    peer.ask(pool.zeros(1, "int32"))
    tensor = pool.zeros(4, "int32")
    with slow_stream():
        torch.from_dlpack(tensor).fill_(7)
    assert peer.ask(tensor) == [7] * 4


def echo(pipe):
    while True:
        pipe.send(read(pipe.recv()).tolist())


def test_a_copy_comes_after_the_sources_stream(torch, slow_stream):
    source = torch.zeros(4, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    with slow_stream():
        assert read(hipshare.share(source.fill_(7))).tolist() == [7] * 4


def test_memory_is_not_reused_under_a_queued_read(torch, slow_stream, pool):
    array = torch.from_dlpack(pool.empty(4, "int32")).fill_(7)
    torch.cuda.synchronize()
    with slow_stream():
        late = array.clone()
    del array
    for _ in range(8):
        torch.from_dlpack(pool.empty(4, "int32")).fill_(1)
    torch.cuda.synchronize()
    assert late.tolist() == [7] * 4
    eventually(lambda: pool.occupied == 0)
