"""`hipshare.torch.allocator()`: dropped memory goes back to the device."""

import contextlib
import gc
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hipshare
import pytest
from support import PATIENCE, eventually, on_gpu

torch = pytest.importorskip("torch")
from allocator_support import churn, hold_ends, in_place
from hipshare.torch import allocator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# More than a pool keeps when it is idle.
SIZE = 512 << 20


def used():
    if on_gpu():
        free, total = torch.cuda.mem_get_info()
        return total - free
    return int(re.search(r"RssShmem:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


@pytest.fixture
def is_back(device):
    """Tells whether the device has back what the test took. On a GPU that counts every process."""
    churn((4,), device)
    gc.collect()
    torch.cuda.empty_cache()
    before = used()
    return lambda: used() - before < SIZE * 0.75


def large(device):
    return torch.ones(SIZE, dtype=torch.uint8, device=device)


def comes_back(is_back):
    eventually(lambda: torch.cuda.empty_cache() or is_back())


@pytest.mark.parametrize("shared", [None, "share", "publish"])
def test_dropped_memory_goes_back(device, is_back, name, shared):
    with allocator():
        tensor, kept = large(device), torch.full((4,), 3, device=device)
    if shared == "share":
        assert in_place(tensor)
    elif shared == "publish":
        hipshare.publish(name, {"w": tensor}, copy=False)
    assert not is_back()
    del tensor
    comes_back(is_back)
    churn((4,), device)
    assert in_place(kept) and kept.tolist() == [3] * 4


@pytest.mark.parametrize("emptied", ["before the drop", "after it"])
def test_a_peers_memory_goes_back_when_the_peer_dies(device, is_back, start, emptied):
    peer = start(hold_ends)
    with allocator():
        tensor = large(device)
    assert peer.ask(hipshare.share(tensor[:64], copy=False)) == (1, 1)
    if emptied == "before the drop":
        torch.cuda.empty_cache()
    del tensor
    torch.cuda.empty_cache()
    with allocator():
        large(device).fill_(7)
    assert peer.ask() == (1, 1)
    peer.kill()
    comes_back(is_back)


def test_a_tensor_can_be_shared_after_its_pool_was_emptied(device, start):
    peer = start(hold_ends)
    with allocator():
        tensor = torch.full((4,), 1, device=device)
    torch.cuda.empty_cache()
    assert peer.ask(hipshare.share(tensor, copy=False)) == (1, 1)
    del tensor
    churn((4,), device)
    assert peer.ask() == (1, 1)


@pytest.mark.parametrize("module", ["cuda", "accelerator"])
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_it_is_back_when_the_call_returns_even_inside_a_block(gpu, is_back, module, depth):
    with contextlib.ExitStack() as blocks:
        with allocator():
            assert in_place(large("cuda"))
        for _ in range(depth):
            blocks.enter_context(allocator())
            large("cuda")
        getattr(torch, module).empty_cache()
        assert is_back()
        assert in_place(torch.ones(4, device="cuda")) == (depth > 0)
    assert not in_place(torch.ones(4, device="cuda"))


def test_emptying_leaves_an_inner_pool_in_force(gpu):
    own = torch.cuda.MemPool()
    with allocator(), torch.cuda.use_mem_pool(own):
        torch.cuda.empty_cache()
        assert not in_place(torch.ones(4, device="cuda"))


def test_emptying_leaves_another_threads_block_alone(gpu, is_back):
    step = threading.Barrier(2, timeout=PATIENCE)

    def make():
        with allocator():
            step.wait()
            step.wait()
            return torch.ones(4, device="cuda")

    with ThreadPoolExecutor(1) as other:
        made = other.submit(make)
        step.wait()
        with allocator():
            large("cuda")
        torch.cuda.empty_cache()
        step.wait()
        assert in_place(made.result(PATIENCE))
    assert is_back()


@pytest.mark.parametrize("emptied", [True, False])
def test_an_ordinary_tensor_gets_the_memory_when_the_device_is_full(gpu, is_back, emptied):
    with allocator():
        tensors = [large("cuda") for _ in range(4)]
    assert in_place(tensors[0])
    if emptied:
        torch.cuda.empty_cache()
    tensors.clear()
    size = torch.cuda.mem_get_info()[0] + 3 * SIZE + SIZE // 4
    if not emptied:
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            torch.empty(size, dtype=torch.uint8, device="cuda")
    assert torch.empty(size, dtype=torch.uint8, device="cuda").nbytes == size
    torch.cuda.empty_cache()


@pytest.mark.parametrize("depth", [1, 2])
def test_a_graphs_memory_stays_until_the_graph_is_gone(gpu, is_back, depth):
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), contextlib.ExitStack() as blocks:
        for _ in range(depth):
            blocks.enter_context(allocator())
        y = x + large("cuda")[:4]
    torch.cuda.empty_cache()
    assert not is_back()
    with allocator():
        later = large("cuda").zero_()
    graph.replay()
    assert y.tolist() == [2] * 4 and not later.max()
    del graph, later
    torch.cuda.empty_cache()
    assert is_back() and y.tolist() == [2] * 4


@pytest.mark.parametrize("thread", ["this", "another"])
def test_emptying_spoils_no_capture(gpu, thread):
    x, graph, stream = torch.ones(4, device="cuda") + 1, torch.cuda.CUDAGraph(), torch.cuda.Stream()
    gc.collect()
    torch.cuda.empty_cache()
    with allocator():
        assert in_place(large("cuda"))
    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as other, torch.cuda.stream(stream):
        graph.capture_begin()
        y = x + 1
        if thread == "this":
            torch.cuda.empty_cache()
        else:
            other.submit(torch.cuda.empty_cache).result(PATIENCE)
        y = y + 1
        graph.capture_end()
    graph.replay()
    assert y.tolist() == [4] * 4
