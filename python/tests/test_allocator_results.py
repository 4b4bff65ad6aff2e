"""`hipshare.torch.allocator()`: the same results as without it."""

import contextlib
import copy

import numpy as np
import pytest
from support import arrays

torch = pytest.importorskip("torch")
from allocator_support import Weight, in_place
from hipshare.torch import allocator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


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
