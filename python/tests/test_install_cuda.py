"""`hipshare.torch.install()`: PyTorch's CUDA cache works as before, on hipshare's memory."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import hipshare
import pytest
from support import eventually, read

torch = pytest.importorskip("torch")
from hipshare.torch import allocator, install, wrap
from install_support import MIB, fill, full, goes_through_hipshare, keep, make, obey, peer, scenario, values
from torch.multiprocessing.reductions import reduce_tensor

pytestmark = pytest.mark.usefixtures("gpu")


def train(pipe, is_installed):
    if is_installed:
        install()
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 8)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        loss = model(torch.randn(512, 1024, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
    torch.cuda.empty_cache()
    figures = loss.item(), torch.cuda.memory_allocated(), torch.cuda.max_memory_reserved()
    # Autograd's own thread has made the gradient.
    pipe.send((figures, goes_through_hipshare(model[0].weight.grad) if is_installed else True))


@scenario(installed=False)
def test_results_and_statistics_are_pytorchs():
    plain, installed = peer(train, False), peer(train, True)
    assert plain.receive() == installed.receive()


@scenario
def test_memory_goes_back_to_the_device_when_asked_for_or_needed():
    def free():
        return torch.cuda.mem_get_info()[0]

    other = peer(obey)
    other.ask((keep, full(4, 0, "cuda")))
    before = free()
    tensors = [full(size * MIB, 1, "cuda") for size in [1, 5, 30, 200] * 40]
    assert before - free() <= torch.cuda.memory_reserved() * 1.1
    del tensors
    torch.cuda.empty_cache()
    assert before - free() <= 32 * MIB, before - free()
    # Each fits only if the last, which the peer has only just dropped, has gone back.
    for part in 0.6, 0.7, 0.9, 0.6, 0.9:
        tensor = torch.ones(int(before * part), dtype=torch.uint8, device="cuda")
        assert other.ask((ends, tensor)) == (1, 1) and goes_through_hipshare(tensor)
        del tensor
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(2 * before, dtype=torch.uint8, device="cuda")
    assert goes_through_hipshare(full(100 * MIB, 1, "cuda"))


def ends(_kept, tensor):
    return tensor[0].item(), tensor[-1].item()


@scenario
def test_a_tensor_that_is_kept_does_not_use_up_its_segment():
    other = peer(obey)
    full(1024 * MIB, 0, "cuda")
    other.ask((keep, full(4 * MIB, -1, "cuda")))
    for number in range(600):
        assert other.ask((ends, full(4 * MIB, number, "cuda"))) == (number, number)
    assert torch.cuda.memory_reserved() <= 1026 * MIB and other.ask((values,)) == [[-1]]

    def only_the_kept_one_is_left():
        torch.cuda.ipc_collect()
        return torch.cuda.memory_allocated() == 4 * MIB

    eventually(only_the_kept_one_is_left)


@scenario
def test_a_capture_survives_another_threads_sending_and_its_output_is_shared():
    other = peer(obey)
    source, frame, graph = full(16, 1, "cuda"), full(16, 5, "cuda"), torch.cuda.CUDAGraph()
    source * 2
    with ThreadPoolExecutor(1) as feeder, torch.cuda.graph(graph):
        doubled = source * 2
        assert feeder.submit(other.ask, (ends, frame)).result() == (5, 5)
        del frame
        result = doubled + full(30 * MIB, 1, "cuda")[:4]
    other.ask((keep, result))
    for value in 1, 2:
        source.fill_(value)
        graph.replay()
        torch.cuda.synchronize()
        assert other.ask((values,)) == [[2 * value + 1]]


def read_late(kept, tensor):
    late = torch.empty_like(tensor)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        kept.append(late.copy_(tensor))


def values_at_rest(kept):
    torch.cuda.synchronize()
    return values(kept)


@scenario
def test_both_sides_streams_are_waited_for():
    other = peer(obey)
    for value in 1, 2:
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = full(MIB, 0, "cuda")
            torch.cuda._sleep(100_000_000)
            other.ask((read_late, tensor.fill_(value)))
            del tensor
            for _ in range(20):
                torch.cuda.ipc_collect()
                full(MIB, -7, "cuda")
    assert other.ask((values_at_rest,)) == [[1], [2]]


def overwrite_free_memory(_kept):
    torch.cuda.ipc_collect()
    return [full(MIB, -7, "cuda").sum().item() for _ in range(4)]


@scenario
def test_what_is_made_of_a_received_tensor_keeps_its_bytes():
    maker, last = peer(obey), peer(obey)
    first, second = (maker.ask((make, MIB, value, "cuda")) for value in (1, 2))
    snapshot = hipshare.share(first)
    last.ask((keep, torch.from_dlpack(second[100:])))
    del first, second
    for _ in range(20):
        maker.ask((overwrite_free_memory,))
    assert (read(snapshot) == 1).all() and last.ask((values,)) == [[2]]


@scenario
def test_hipshares_other_memory_passes_in_place():
    other = peer(obey)
    with allocator():
        placed = full(MIB, 0, "cuda")
    tensors = [placed, wrap(hipshare.Pool().zeros(4, "int32")), full(MIB, 0, "cuda")]
    other.ask((keep, *tensors))
    other.ask((fill, 3))
    assert values(tensors) == [[3]] * 3
    also_shared, copied = hipshare.share(tensors[0], copy=False), hipshare.share(tensors[2])
    tensors[2].fill_(4)
    other.kill()
    tensors[0].untyped_storage().resize_(0)
    for _ in range(20):
        overwrite_free_memory(None)
    assert (read(also_shared) == 3).all() and (read(copied) == 3).all()


def rebuild_twice(kept, rebuild, arguments):
    kept += rebuild(*arguments), rebuild(*arguments)


@scenario(installed=False)
def test_pytorchs_own_reduction_works_when_called_by_hand():
    other = peer(obey)
    install()
    tensor = full(16, 1, "cuda")
    other.ask((rebuild_twice, *reduce_tensor(tensor)))
    other.ask((fill, 2))
    assert tensor.tolist() == [2] * 4


@pytest.mark.parametrize("setting", ["", "expandable_segments:True"])
@scenario(installed=False)
def test_other_memory_goes_pytorchs_way(setting):
    other = peer(obey)
    if setting:
        install()
        torch._C._accelerator_setAllocatorSettings(setting)
    tensor = full(16, 1, "cuda")
    install()
    other.ask((keep, tensor))
    other.ask((fill, 2))
    assert tensor.tolist() == [2] * 4
    assert b"hipshare" not in bytes(multiprocessing.reduction.ForkingPickler.dumps(tensor))
    full(100 * MIB, 0, "cuda")
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= 20 * MIB
