"""What the tests of `hipshare.torch.allocator()` share. It needs PyTorch."""

import hipshare
import torch
from hipshare.torch import allocator
from support import read


class Weight(torch.nn.Parameter):
    pass


def in_place(tensor):
    try:
        return hipshare.share(tensor, copy=False).data_ptr() == tensor.data_ptr()
    except ValueError:
        return False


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
