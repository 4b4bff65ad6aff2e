"""`hipshare.torch.allocator()`: which tensors it puts in hipshare's memory."""

import contextlib
import copy
import io
from concurrent.futures import ThreadPoolExecutor

import hipshare
import pytest
from support import PATIENCE, hold, read

torch = pytest.importorskip("torch")
from allocator_support import Weight, in_place
from hipshare.torch import allocator, wrap

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_tensors_made_under_the_allocator_are_shared_in_place(device, start):
    peer = start(hold)
    outside = torch.ones(4, device=device)
    with allocator():
        made = [torch.tensor([1.0, 2.0], device=device), torch.arange(6, device=device)[2::2], outside * 3]
        made.append(torch.nn.Linear(3, 2, device=device).weight)
        with allocator():
            made.append(torch.zeros(2, device=device))
        outside.add_(1)
    for tensor in made:
        assert hipshare.share(tensor, copy=False).data_ptr() == tensor.data_ptr()
    assert [tensor.tolist() for tensor in made[:3]] == [[1, 2], [2, 4], [3, 3, 3, 3]]
    assert peer.ask(hipshare.share(made[1], copy=False)) == [2, 4]
    for tensor in outside, torch.ones(4, device=device):
        with pytest.raises(ValueError):
            hipshare.share(tensor, copy=False)


def test_a_model_trains_under_the_allocator(device):
    with allocator():
        weight = torch.nn.Parameter(torch.ones(3, device=device))
        (weight * weight).sum().backward()
    assert weight.grad.tolist() == [2, 2, 2]


def test_the_allocator_reuses_no_memory_that_a_peer_holds(device, start):
    peer = start(hold)
    with allocator():
        assert peer.ask(hipshare.share(torch.full((4,), 1, device=device), copy=False)) == [1] * 4
        for _ in range(20):
            assert wrap(hipshare.share(torch.full((4,), 2, device=device), copy=False)).sum() == 8
    assert peer.ask() == [1] * 4


def test_the_allocator_reuses_memory_that_nobody_holds(device):
    addresses = set()
    with allocator():
        for _ in range(30):
            shared = hipshare.share(torch.empty(12 << 20, dtype=torch.uint8, device=device), copy=False)
            addresses.add(hipshare.share(wrap(shared)[5:], copy=False).data_ptr())
    assert len(addresses) < 10


def through_a_file(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    return torch.load(file)


MAKERS = {
    "an operator": lambda old: old @ old,
    "a subclass": lambda old: Weight(old) * 2,
    "a deep copy": copy.deepcopy,
    "a file": through_a_file,
    "growth": lambda old: old.resize_(100),
    "an empty out": lambda old: torch.add(old, 1, out=old.new_empty(0)),
    "a sparse tensor's values": lambda old: old.to_sparse().values(),
    "a nested tensor's values": lambda old: torch.nested.nested_tensor([old[0], old[1, :2]]).values(),
    "inference mode": torch.inference_mode()(lambda old: old + 1),
}


@pytest.mark.parametrize("maker", MAKERS)
def test_new_bytes_are_shared_in_place_however_they_are_made(device, maker):
    old = torch.ones(3, 3, device=device)
    with allocator():
        assert in_place(MAKERS[maker](old))


def test_a_deep_copy_of_a_model_is_published_in_place(device, name):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3)).to(device)
    with allocator():
        twin = copy.deepcopy(model).state_dict()
    published = hipshare.publish(name, twin, copy=False)
    for key, original in model.state_dict().items():
        assert published[key].data_ptr() == twin[key].data_ptr() != original.data_ptr()
        assert torch.equal(wrap(published[key]), original)


def test_it_covers_only_the_thread_that_entered_it(device):
    def make(scope):
        with scope():
            return torch.ones(4, device=device)

    with ThreadPoolExecutor(1) as other:
        with allocator():
            assert not in_place(other.submit(make, contextlib.nullcontext).result(PATIENCE))
            assert in_place(other.submit(make, allocator).result(PATIENCE))
            assert in_place(make(contextlib.nullcontext))
        assert not in_place(other.submit(make, contextlib.nullcontext).result(PATIENCE))


def test_threads_make_share_and_free_at_once(device):
    def work(number):
        kept = []
        with allocator():
            for size in range(1, 200):
                kept = [*kept[-5:], hipshare.share(torch.full((size,), number, device=device), copy=False)]
                assert read(kept[0]).tolist() == [number] * kept[0].shape[0]

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4), timeout=PATIENCE))


def test_running_out_is_torchs_error_and_ends_the_block(device):
    with pytest.raises(RuntimeError, match="allocate"), allocator():
        torch.empty(1 << 50, dtype=torch.uint8, device=device)
    assert not in_place(torch.ones(4, device=device))
    with allocator():
        assert in_place(torch.ones(4, device=device))


def test_a_missing_device_is_refused(device):
    with pytest.raises((ValueError, RuntimeError), match="device"), allocator(99):
        pass
    assert not in_place(torch.ones(4, device=device))
