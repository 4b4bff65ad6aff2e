"""`hipshare.torch.allocator()`: memory that stays put while a peer holds it."""

import hipshare
import pytest
from support import PATIENCE, arrays, eventually, hold, read

torch = pytest.importorskip("torch")
from allocator_support import Weight, churn, hold_ends, in_place
from hipshare.torch import allocator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def swap_storages(tensor):
    if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        pytest.skip("this PyTorch cannot swap storages' bytes")
    tensor.untyped_storage()._swap_data_ptr_(torch.empty_like(tensor).untyped_storage())


def free_and_gather_again(tensor):
    storage, size = tensor.untyped_storage(), tensor.nbytes
    storage.resize_(0)
    storage.resize_(size)
    tensor.fill_(3)


LETTING_GO = {
    "resize to nothing": lambda tensor: tensor.untyped_storage().resize_(0),
    "shrink": lambda tensor: tensor.untyped_storage().resize_(8),
    "grow": lambda tensor: tensor.resize_(tensor.numel() * 2).fill_(3),
    "grow as out": lambda tensor: torch.arange(tensor.numel() * 2, out=tensor.resize_(0)),
    "gather again": free_and_gather_again,
    "set_": lambda tensor: tensor.set_(),
    "assign data": lambda tensor: setattr(tensor, "data", torch.zeros_like(tensor)),
    "swap tensors": lambda tensor: torch.utils.swap_tensors(tensor, torch.zeros_like(tensor)),
    "swap storages": swap_storages,
}


@pytest.mark.parametrize("letting_go", LETTING_GO)
def test_a_peers_bytes_outlive_what_is_done_to_the_storage(device, start, letting_go):
    peer = start(hold_ends)
    # PyTorch keeps small and large blocks apart.
    for shape in (100,), (1 << 19,):
        with allocator():
            tensor = torch.full(shape, 1, device=device)
            assert peer.ask(hipshare.share(tensor, copy=False)) == (1, 1)
            LETTING_GO[letting_go](tensor)
        others = churn(shape, device)
        assert peer.ask() == (1, 1)
        assert all(other.eq(-7).all() for other in others)


def hold_by_name(pipe, name, route):
    if route == "set":
        pipe.recv()
        tensor = hipshare.attach(name)["w"]
    else:
        receiver = hipshare.Receiver(name, timeout=PATIENCE)
        pipe.recv()
        tensor = receiver.receive(timeout=PATIENCE).tensor
    while True:
        pipe.send(read(tensor).tolist())
        pipe.recv()


@pytest.mark.parametrize("route", ["set", "channel"])
def test_a_view_of_a_parameter_outlives_its_storage(device, start, name, route):
    peer = start(hold_by_name, name, route)
    with allocator():
        weight = Weight(torch.arange(6, device=device), requires_grad=False)
    if route == "set":
        published = hipshare.publish(name, {"w": weight[2::2]}, copy=False)
        assert peer.ask() == [2, 4]
        del published
    else:
        with hipshare.Sender(name) as sender:
            sender.wait_for_subscribers(timeout=PATIENCE)
            sender.send(hipshare.share(weight[2::2], copy=False))
            assert peer.ask() == [2, 4]
    weight.untyped_storage().resize_(0)
    churn((6,), device)
    assert peer.ask() == [2, 4]


def test_another_librarys_view_outlives_its_tensor(device, start):
    peer = start(hold)
    with allocator():
        array = arrays().from_dlpack(torch.full((4,), 1, device=device))
    assert peer.ask(hipshare.share(array, copy=False)) == [1] * 4
    del array
    churn((4,), device)
    assert peer.ask() == [1] * 4


def test_an_ordinary_tensors_copy_outlives_its_storage(device, start):
    peer = start(hold)
    tensor = torch.full((4,), 1, device=device)
    assert peer.ask(hipshare.share(tensor)) == [1] * 4
    free_and_gather_again(tensor)
    assert peer.ask() == [1] * 4


def test_a_resized_storages_bytes_come_back_when_their_holder_dies(device, start):
    # Any free address may be chosen next, but none comes twice unless it has been given back.
    addresses = []
    while len(addresses) == len(set(addresses)):
        assert len(addresses) < 40
        with allocator():
            tensor = torch.full((3 << 20,), 1, device=device)
        addresses.append(tensor.data_ptr())
        peer = start(hold)
        assert peer.ask(hipshare.share(tensor[:2], copy=False)) == [1, 1]
        tensor.untyped_storage().resize_(0)
        peer.kill()


@pytest.mark.parametrize("home", ["default stream", "side stream"])
def test_a_shared_block_is_not_reused_under_another_streams_read(gpu, home):
    reader = torch.cuda.Stream()
    stream = torch.cuda.default_stream() if home == "default stream" else torch.cuda.Stream()
    shape = (5 << 20,)
    with torch.cuda.stream(stream):
        # With memory at hand and the kernels loaded, nothing below waits by chance.
        churn(shape, "cuda")
        late = torch.zeros(shape, dtype=torch.long, device="cuda")
        small = hipshare.Pool().empty(1, "uint8")
        with allocator():
            tensor = torch.full(shape, 1, device="cuda")
        address = tensor.data_ptr()
        assert in_place(tensor)
        torch.cuda.synchronize()
        with torch.cuda.stream(reader):
            torch.cuda._sleep(400_000_000)
            late.copy_(tensor)
        tensor.record_stream(reader)
        del tensor

        def reused():
            hipshare.share(small)
            with allocator():
                others = [torch.full(shape, -7, device="cuda") for _ in range(8)]
            return any(0 <= address - other.data_ptr() < other.nbytes for other in others)

        eventually(reused)
    torch.cuda.synchronize()
    assert late.eq(1).all()
