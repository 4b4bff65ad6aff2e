"""`hipshare.torch.allocator()`: its use during a CUDA graph capture."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import hipshare
import pytest
from support import PATIENCE, hold, read, run_python

torch = pytest.importorskip("torch")
from allocator_support import churn, in_place
from hipshare.torch import allocator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


FIRST_USE = """
import hipshare.torch, torch
x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph), hipshare.torch.allocator():
    y = x * 2 + 1
graph.replay()
print(hipshare.torch.wrap(hipshare.share(y, copy=False)).tolist())
"""


def test_the_first_use_may_be_during_a_capture(gpu):
    assert run_python("-c", FIRST_USE) == "[3.0, 3.0, 3.0, 3.0]\n"


@pytest.mark.parametrize("outer", ["capture", "allocator"])
def test_replays_write_to_no_later_tensor(gpu, outer):
    x, graph, stream = torch.ones(1 << 20, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    scopes = [torch.cuda.graph(graph, stream=stream), allocator()]
    with contextlib.ExitStack() as stack:
        for scope in scopes if outer == "capture" else reversed(scopes):
            stack.enter_context(scope)
        y = (x * 2 + 1) * 3
    with torch.cuda.stream(stream), allocator():
        later = [torch.zeros_like(x) for _ in range(8)]
    torch.cuda.synchronize()
    x.fill_(2)
    graph.replay()
    assert y.eq(15).all()
    assert not any(tensor.any() for tensor in later)


def test_a_capture_allocates_while_the_default_stream_is_busy(gpu):
    x, graph = torch.ones(4, device="cuda") * 1, torch.cuda.CUDAGraph()
    with allocator():
        assert in_place(x * 2)
    with torch.cuda.graph(graph):
        with torch.cuda.stream(torch.cuda.default_stream()):
            torch.cuda._sleep(400_000_000)
        with allocator():
            y = x * 2
    graph.replay()
    assert read(hipshare.share(y, copy=False)).tolist() == [2] * 4


@pytest.mark.parametrize("thread", ["this", "another"])
def test_tensors_are_freed_during_a_capture(gpu, start, thread):
    peer = start(hold)
    with allocator():
        tensors = [torch.full((4,), number, device="cuda") for number in range(4)]
    assert peer.ask(hipshare.share(tensors[1], copy=False)) == [1] * 4
    assert in_place(tensors[2]) and in_place(tensors[3])

    def free():
        tensors[3].untyped_storage().resize_(0)
        tensors.clear()

    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as other, torch.cuda.graph(graph):
        y = x * 2
        if thread == "this":
            free()
        else:
            other.submit(free).result(PATIENCE)
        with allocator():
            y = y + 1
    graph.replay()
    churn((4,), "cuda")
    assert (y.tolist(), peer.ask()) == ([3] * 4, [1] * 4)
