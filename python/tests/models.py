"""Small models, in a module that every test process can import."""

import hipshare
import torch
from torch import nn


class Packed(nn.Parameter):
    """As quantising libraries have: a constructor of its own, and attributes."""

    def __new__(cls, data, scale):
        parameter = super().__new__(cls, data, requires_grad=False)
        parameter.scale = scale
        return parameter


class Scaled(torch.Tensor):
    """As torchao has: a tensor that only wraps others."""

    def __new__(cls, codes, scale):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=scale.dtype, device=codes.device)

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    def __repr__(self):
        return "Scaled"

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        if function is torch.ops.aten.detach.default:
            return cls(arguments[0].codes, arguments[0].scale)
        return function(*(it.codes * it.scale if isinstance(it, cls) else it for it in arguments))


class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.embedding = nn.Embedding(16, width)
        self.norm = nn.BatchNorm1d(width)
        self.head = nn.Linear(width, 16)
        self.head.weight = self.embedding.weight
        self.register_buffer("phase", torch.rand(width), persistent=False)

    def forward(self, tokens):
        return self.head(self.norm(self.embedding(tokens) + self.phase))


def net(seed=0, width=8):
    torch.manual_seed(seed)
    return Net(width).to(hipshare.device_type()).eval()


def outputs(model):
    return model(torch.arange(5, device=hipshare.device_type())).tolist()


def is_shared(tensor):
    try:
        return hipshare.share(tensor, copy=False).readonly
    except ValueError:
        return False
