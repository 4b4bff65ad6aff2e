"""`hipshare.torch.allocator()`: what a forked child gets of its tensors."""

import threading
from concurrent.futures import ThreadPoolExecutor

import hipshare
import pytest
from support import PATIENCE, read

torch = pytest.importorskip("torch")
from allocator_support import churn, in_place
from hipshare.torch import allocator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def free_inherited(pipe, tensors):
    tensors.clear()
    pipe.send(torch.ones(4).sum().item())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_frees_what_it_inherits_while_the_parent_allocates(cpu, start):
    stop = threading.Event()

    def allocate():
        with allocator():
            while not stop.is_set():
                torch.ones(4).add(1)

    with allocator():
        tensors = [torch.full((4,), 5)]
    with ThreadPoolExecutor(1) as other:
        busy = other.submit(allocate)
        try:
            for _ in range(20):
                assert start(free_inherited, tensors, method="fork").receive() == 4
        finally:
            stop.set()
        busy.result(PATIENCE)
    churn((4,), "cpu")
    assert tensors[0].tolist() == [5] * 4


def double_inherited(pipe, tensor):
    pipe.recv()
    made = tensor * 2
    pipe.send((in_place(made), made.tolist()))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_inside_the_block_goes_on_in_memory_of_its_own(cpu, start):
    with allocator():
        tensor = torch.full((4,), 5)
        child = start(double_inherited, tensor, method="fork")
    tensor.untyped_storage().resize_(0)
    others = churn((4,), "cpu")
    assert child.ask() == (True, [10] * 4)
    assert all(other.eq(-7).all() for other in others)


def write_inherited(pipe, private, shared):
    pipe.recv()
    seen = [tensor.tolist() for tensor in (*private, shared)]
    for tensor in *private, shared:
        tensor.mul_(2)
    pipe.send((seen, read(hipshare.share(private[0])).tolist()))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_copies_a_tensor_unless_it_has_been_shared(cpu, start):
    with allocator():
        before, shared, after = (torch.ones(2) for _ in range(3))
        large = torch.ones(1 << 19)
    kept = hipshare.share(shared, copy=False)
    private = [before, after, large[-2:]]
    child = start(write_inherited, private, shared, method="fork")
    for tensor in *private, shared:
        tensor.add_(4)
    assert child.ask() == ([[1, 1]] * 3 + [[5, 5]], [2, 2])
    assert [tensor.tolist() for tensor in private] == [[5, 5]] * 3
    assert read(kept).tolist() == [10, 10]
