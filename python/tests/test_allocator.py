"""`hipshare.torch.allocator()`: PyTorch's own results, in memory that stays put while a peer holds it."""

import contextlib
import copy
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import hipshare
import numpy as np
import pytest
from support import PATIENCE, arrays, eventually, hold, need_gpu, on_gpu, read, run_python

torch = pytest.importorskip("torch")
from hipshare.torch import allocator, wrap

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def device():
    return hipshare.backend()


@pytest.fixture
def cpu():
    if on_gpu():
        pytest.skip("needs the cpu back end")


@pytest.fixture
def gpu():
    need_gpu()


def in_place(tensor):
    try:
        return hipshare.share(tensor, copy=False).data_ptr() == tensor.data_ptr()
    except ValueError:
        return False


# What is made under it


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


# The same results as without it


class Weight(torch.nn.Parameter):
    pass


class Tagged(torch.Tensor):
    pass


def views(x):
    parts = [x.T, x[1:, ::2], x.diagonal(), x.unfold(1, 2, 2), x.view(torch.int32), *x.split(3), x.detach()]
    for part in parts:
        part += 1
    return [x, *parts, x[0].expand(2, 4), x.T.reshape(-1), x.contiguous()]


def in_place_operators(x):
    row = x[0]
    x.mul_(2).clamp_(max=20).t_().index_fill_(0, torch.tensor([1], device=x.device), -1).unsqueeze_(0)
    x[x > 15] = 3
    torch._foreach_add_([row, x[0, 2]], 5)
    return [x, row]


def out_forms(x):
    values, indices, grown = x.new_empty(0), x.new_empty(0, dtype=torch.long), x.new_zeros(2)
    torch.sort(x, descending=True, out=(values, indices))
    torch.cat([x, x], out=grown.resize_(0))
    return [values, indices, grown, torch.add(x[0], x[1], out=x[2]), x]


def subclasses(x):
    weight, tagged = Weight(x, requires_grad=False), x.as_subclass(Tagged)
    weight.narrow(0, 1, 1).copy_(x[3:] * 2)
    weight.data[0].fill_(3)
    tagged[2] = 5
    return [x, weight, tagged, weight[1], tagged.T, tagged + 1, copy.deepcopy(weight)]


def sparse(x):
    coo, csr = x.to_sparse(), x.to_sparse_csr()
    coo.values().mul_(4)
    csr.values().add_(1)
    return [coo.values(), coo.indices(), (coo + coo).to_dense(), csr.to_dense(), torch.sparse.mm(coo, x)]


def quantized(x):
    whole = torch.quantize_per_tensor(x, 0.5, 3, torch.quint8)
    whole[0].copy_(whole[1])
    return [whole.int_repr(), whole.dequantize()]


def nested(x):
    results = []
    for layout in torch.strided, torch.jagged:
        whole = torch.nested.nested_tensor([x[:1], x[1:]], layout=layout)
        whole.unbind()[1].mul_(2)
        results += [*whole.unbind(), *(whole + whole).unbind()]
    return results


def meta(x):
    layer = torch.nn.Linear(4, 2, bias=False, device="meta")
    shape = layer(x.to("meta")).shape
    return [x.new_ones(shape), layer.to_empty(device=x.device).weight.detach().copy_(x[:2])]


def lazy_signs(x):
    whole = torch.complex(x, x + 1)
    conjugate, negative = whole.conj(), whole.conj().imag
    negative.add_(1)
    return [whole, conjugate, negative, conjugate.resolve_conj(), conjugate @ whole]


def gradients(x):
    x.requires_grad_()
    middle = x * 2
    middle[0].mul_(3)
    (first,) = torch.autograd.grad((middle**3).sum(), x, create_graph=True)
    first.sum().backward()
    return [middle, first, x.grad, torch.func.vmap(torch.func.grad(lambda row: (row**2).sum()))(x.detach())]


def resizing(x):
    made = x + 1
    row = made[0]
    made.resize_(100)[16:] = 7
    row.add_(1)
    other = x.new_empty(0).set_(made.untyped_storage(), 2, (3,), (2,)).neg_()
    x.untyped_storage().resize_(0)
    x.untyped_storage().resize_(64)
    return [made, row, other, x.fill_(2)]


def inference(x):
    with torch.inference_mode():
        made = x * 2
        made[0].add_(1)
        x[1].zero_()
    return [x, made, made[1]]


def borrowed(x):
    array = np.arange(4.0)
    torch.from_numpy(array).mul_(2)
    arrays().from_dlpack(x)[0] = 9
    return [x, torch.tensor(array), torch.from_dlpack(x)]


def onednn(x):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this PyTorch has no oneDNN")
    return [x.cpu().to_mkldnn().relu_().to_dense()]


def describe(tensors):
    """All that a program can tell of them, which of them share a storage included."""
    homes = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [
        {
            "kind": (type(tensor), tensor.dtype, tensor.device, tensor.is_conj(), tensor.is_neg()),
            "layout": (tensor.shape, tensor.stride(), tensor.storage_offset()),
            "storage": (homes.index(home), tensor.untyped_storage().resizable()),
            "autograd": (tensor.requires_grad, type(tensor.grad_fn), tensor._is_view()),
            "version": None if tensor.is_inference() else tensor._version,
            "values": tensor.tolist(),
        }
        for tensor, home in zip(tensors, homes)
    ]


PROGRAMS = [views, in_place_operators, out_forms, subclasses, sparse, quantized, nested, meta, lazy_signs]
PROGRAMS += [gradients, resizing, inference, borrowed, onednn]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("covered", ["the input", "the program", "both", "both, and shared"])
def test_results_are_those_of_plain_torch(device, program, covered):
    def make():
        return torch.arange(16.0, device=device).reshape(4, 4).clone()

    with contextlib.nullcontext() if covered == "the program" else allocator():
        given = make()
    if covered == "both, and shared":
        assert in_place(given)
    with contextlib.nullcontext() if covered == "the input" else allocator():
        results = program(given)
    assert describe(results) == describe(program(make()))


def train(device):
    torch.manual_seed(1)
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv1d(3, 6, 3),
        nn.BatchNorm1d(6),
        nn.ReLU(inplace=True),
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        nn.Flatten(),
        nn.Linear(48, 5),
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for _ in range(3):
        optimizer.zero_grad()
        guesses = model(torch.randn(5, 3, 10, device=device))
        nn.functional.cross_entropy(guesses, torch.arange(5, device=device)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return model.state_dict()


def test_training_gives_the_weights_of_plain_torch(device):
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        expected = train(device)
        with allocator():
            weights = train(device)
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)
    assert all(in_place(weight) for weight in weights.values())


# Bytes that a peer holds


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


def churn(like, device):
    """Overwrites whatever memory of that size the allocator thinks is free."""
    hipshare.share(torch.zeros(1, device=device))
    torch.cuda.empty_cache()
    with allocator():
        return [torch.full(like, -7, device=device) for _ in range(8)]


def hold_ends(pipe):
    """A peer that keeps the last tensor that it was sent, and answers with its least and greatest values."""
    while True:
        request = pipe.recv()
        if request is not None:
            tensor = request
        pipe.send((read(tensor).min(), read(tensor).max()))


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


# Graph capture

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


# Fork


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
