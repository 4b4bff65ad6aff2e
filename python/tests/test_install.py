"""`hipshare.torch.install()`: a program keeps its meaning."""

import ctypes
import multiprocessing
import os
import resource
import time
from multiprocessing.reduction import ForkingPickler

import hipshare
import pytest
from support import PATIENCE, eventually, ps

torch = pytest.importorskip("torch")
from hipshare.torch import install
from install_support import (
    both_devices,
    descriptors,
    fill,
    full,
    give,
    goes_through_hipshare,
    keep,
    obey,
    peer,
    scenario,
    values,
)
from torch.utils.data import DataLoader, Dataset


def add_and_answer(pipe, tensor):
    pipe.recv()
    tensor.add_(1)
    own = torch.full((3,), tensor[0].item(), device=tensor.device)
    pipe.send((tensor.is_shared(), goes_through_hipshare(own.clone()), own, tensor))


@pytest.mark.parametrize(
    "where, method",
    [("cpu", "fork"), ("cpu", "spawn"), ("cpu", "forkserver"), ("cuda", "spawn"), ("cuda", "forkserver")],
)
@scenario
def test_a_child_shares_its_argument_and_sends_through_hipshare(where, method):
    tensor = full(16, 1, where).share_memory_()
    child = peer(add_and_answer, tensor, method=method)
    assert tensor.add_(10)[0] == 11
    child.pipe.send(None)
    child.process.join(PATIENCE)
    assert child.process.exitcode == 0
    is_shared, is_installed, own, back = child.receive()
    assert is_shared and is_installed
    assert tensor.tolist() == [12] * 4 and own.tolist() == [12] * 3
    assert back.data_ptr() == tensor.data_ptr()


def train(pipe, model):
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    pipe.send(None)


@scenario
def test_hogwild_workers_train_the_parents_model():
    model, private = torch.nn.Linear(2, 1, bias=False), torch.zeros(2)
    torch.nn.init.zeros_(model.weight)
    assert not model.weight.is_shared()
    model.share_memory()
    assert model.weight.is_shared() and not private.is_shared()
    for _ in range(2):
        peer(train, model).receive()
    assert model.weight.tolist() == [[-2, -2]]


def count_storages(kept):
    return len({tensor.untyped_storage()._cdata for tensor in kept})


@both_devices
@scenario
def test_views_and_repeats_of_a_storage_arrive_as_one(where):
    other = peer(obey)
    tensor = torch.arange(12, device=where).view(3, 4)
    other.ask((keep, tensor[1], tensor[:, 2]))
    other.ask((keep, tensor.view(torch.int32)[0, :2]))
    assert tensor.is_shared() and other.ask((count_storages,)) == 1
    other.ask((fill, 0))
    assert tensor.tolist() == [[0, 1, 0, 3], [0, 0, 0, 0], [8, 9, 0, 11]]
    assert all(back.untyped_storage() is tensor.untyped_storage() for back in other.ask((give,)))
    assert tensor.fill_(-1).sum() == -12 and other.ask((values,)) == [[-1]] * 3


@scenario
def test_an_inherited_storage_that_is_also_sent_is_one():
    tensor = torch.ones(4).share_memory_()
    assert goes_through_hipshare(tensor)

    def compare(pipe):
        pipe.send(pipe.recv().untyped_storage() is tensor.untyped_storage())

    assert peer(compare).ask(tensor)


def describe(_kept, tensor):
    facts = type(tensor), tensor.dtype, tensor.layout, str(tensor.device), tensor.requires_grad
    if tensor.is_nested:
        return facts, [part.tolist() for part in tensor.unbind()]
    if tensor.layout is not torch.strided:
        return facts, tensor.to_dense().tolist()
    contents = None if tensor.is_meta else tensor.untyped_storage().cpu().tolist()
    return facts, tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), contents


@both_devices
@scenario
def test_every_kind_of_tensor_arrives(where):
    other = peer(obey)
    dense = torch.eye(3, device=where)
    dtypes = {it for it in vars(torch).values() if isinstance(it, torch.dtype) and "qint" not in str(it)}
    dtypes -= {torch.quint8, torch.quint4x2, torch.quint2x4}
    tensors = [torch.ones(64, dtype=torch.uint8, device=where).view(dtype)[1:] for dtype in dtypes]
    tensors += [
        torch.tensor(5, device=where),
        torch.ones([1] * 19 + [2], device=where),
        torch.ones(1, device=where).expand(4, 4),
        dense[:0],
        dense.t(),
        dense.clone().requires_grad_(),
        torch.nn.Parameter(dense.clone()),
        torch.nn.Parameter(dense.long(), requires_grad=False),
        dense.to_sparse(),
        dense.to_sparse_csr(),
        torch.nested.nested_tensor([dense[0], dense[1, :2]]),
    ]
    assert all(map(goes_through_hipshare, tensors))
    for tensor in *tensors, torch.empty(0, 3, device=where), torch.empty(2, 3, device="meta"):
        assert other.ask((describe, tensor)) == describe(None, tensor), tensor.dtype
    with pytest.raises(RuntimeError, match="non-leaf"):
        ForkingPickler.dumps(dense.requires_grad_() * 2)


@scenario(installed=False)
def test_memory_that_pytorch_shares_already_stays_where_it_is(tmp_path):
    earlier, later = peer(obey), peer(obey)
    before = torch.zeros(2, dtype=torch.uint8)
    earlier.ask((keep, before))
    install()
    mapped = torch.from_file(str(tmp_path / "file"), shared=True, size=2, dtype=torch.uint8).share_memory_()
    later.ask((keep, before))
    later.ask((fill, 7))
    peer(lambda pipe: pipe.send(fill([mapped], 7))).receive()
    assert earlier.ask((values,)) == [[7]] and (tmp_path / "file").read_bytes() == b"\7\7"


def look_at_own_and_received(kept):
    return kept[0].is_shared(), goes_through_hipshare(torch.ones(2))


@both_devices
@scenario(installed=False)
def test_a_receiver_that_never_installed_passes_on_the_same_memory(where):
    first, second = peer(obey), peer(obey)
    install()
    tensor = full(8, 1, where)
    first.ask((keep, tensor))
    assert first.ask((look_at_own_and_received,)) == (True, False)
    second.ask((keep, *first.ask((give,))))
    second.ask((fill, 2))
    assert tensor.tolist() == [2, 2] and first.ask((values,)) == [[2]]


@both_devices
@scenario
def test_a_tensor_waits_in_a_queue_for_longer_than_a_pin_lasts(where):
    os.environ["HIPSHARE_PIN_SECONDS"] = "0"
    other = peer(obey)
    pickled = bytes(ForkingPickler.dumps((keep, full(8, 1, where))))
    # Rounds that would end the pin pass meanwhile.
    for _ in range(10):
        time.sleep(0.03)
        assert goes_through_hipshare(full(8, 2, where))
    other.pipe.send_bytes(pickled)
    other.receive()
    assert other.ask((values,)) == [[1]]


@scenario(installed=False)
def test_installing_starts_nothing_and_can_be_repeated():
    def threads():
        return len(os.listdir("/proc/self/task"))

    before = threads()
    install()
    state = descriptors(), torch.UntypedStorage.is_shared, torch._C.__dict__.get("_cuda_emptyCache")
    install()
    assert state == (descriptors(), torch.UntypedStorage.is_shared, torch._C.__dict__.get("_cuda_emptyCache"))
    assert not torch.ones(1).is_shared() and threads() == before
    assert peer(lambda pipe: pipe.send(hipshare.Pool().zeros(1, "int8").nbytes)).receive() == 1


@scenario
def test_cpu_tensors_pass_whatever_the_devices_settings_are():
    os.environ.update(HIP_VISIBLE_DEVICES="3", HIPSHARE_CPU_MEMORY="2M", HIPSHARE_BACKEND="cuda")
    assert goes_through_hipshare(torch.ones(4 << 20))


@scenario
def test_what_cannot_be_shared_is_an_error():
    with pytest.raises(MemoryError):
        torch.UntypedStorage._new_shared(1 << 50)
    with pytest.raises(RuntimeError, match="invalid python storage"):
        torch._C._construct_storage_from_data_pointer(0, torch.device("cpu"), 8).share_memory_()


@scenario
def test_a_shared_storage_has_pages_of_its_own():
    tensors = [torch.ones(size).share_memory_() for size in (1, 2000, 1)]
    assert [tensor.data_ptr() % 4096 for tensor in tensors] == [0] * 3


@scenario
def test_a_new_shared_storage_has_zeros():
    for _ in range(3):
        storage = torch.UntypedStorage._new_shared(100)
        assert storage.tolist() == [0] * 100
        storage.fill_(7)
        del storage


class Squares(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return {"square": torch.full((300,), index**2), "pid": os.getpid()}


def backends(pid):
    return [process["backend"] for process in ps()["processes"] if process["pid"] == pid]


@pytest.mark.parametrize("where, method", [("cpu", "fork"), ("cpu", "spawn"), ("cuda", "fork")])
@scenario
def test_a_loaders_batches_come_through_hipshare_and_its_workers_use_no_gpu(where, method):
    total = torch.zeros((), dtype=torch.long, device=where)
    assert goes_through_hipshare(total)
    options = {"multiprocessing_context": method, "pin_memory": where == "cuda", "persistent_workers": True}
    loader = DataLoader(Squares(), 4, num_workers=1 if method == "spawn" else 2, **options)
    for _ in range(2):
        for batch in loader:
            total += batch["square"].to(where).sum()
    assert total == 2 * 300 * sum(index**2 for index in range(24))
    assert backends(batch["pid"][0].item()) == ["cpu"]


class Counting(Dataset):
    def __init__(self):
        self.counts = torch.zeros(4).share_memory_()

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.counts[index] += 1
        return index


@scenario
def test_workers_share_a_tensor_however_many_batches_of_ended_workers_are_kept():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    dataset, kept = Counting(), []
    for _ in range(16):
        kept += DataLoader(dataset, num_workers=4, multiprocessing_context="fork")
    assert dataset.counts.tolist() == [16] * 4 and torch.cat(kept).tolist() == [0, 1, 2, 3] * 16


def processes_left_behind():
    """Those that the caller has adopted."""
    count = 0
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/comm") as name, open(f"/proc/{pid}/stat") as status:
                parent = int(status.read().rpartition(")")[2].split()[1])
                count += name.read() == "hipshare-pins\n" and parent == os.getpid()
        except OSError:
            pass
    return count


@scenario
def test_a_loader_that_is_left_early_leaves_no_process_behind():
    become_subreaper = 36
    assert ctypes.CDLL(None).prctl(become_subreaper, 1, 0, 0, 0) == 0
    for _ in range(3):
        batches = iter(DataLoader(Squares(), 2, num_workers=2))
        first = next(batches)
        eventually(lambda: not batches._data_queue.empty())  # noqa: B023, F821
        del batches
        assert first["square"][:, 0].tolist() == [0, 1]
    assert not multiprocessing.active_children() and processes_left_behind() == 0
    # Any other sender does.
    sender = peer(lambda pipe: pipe.send(torch.ones(2)))
    sender.process.join(PATIENCE)
    assert processes_left_behind() == 1 and sender.receive().tolist() == [1, 1]
