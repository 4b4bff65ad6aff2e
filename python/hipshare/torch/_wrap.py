"""PyTorch's view of hipshare's tensors."""

import torch

from hipshare import _native

_DLPACK_CUDA = 2


def wrap(tensor: _native.Tensor) -> torch.Tensor:
    """What `torch.from_dlpack(tensor)` gives, without the microseconds that it spends finding the stream."""
    on_cuda = tensor.__dlpack_device__()[0] == _DLPACK_CUDA and torch.cuda.is_initialized()
    if not on_cuda:
        return torch.from_dlpack(tensor)
    return torch.from_dlpack(tensor.__dlpack__(stream=torch._C._cuda_getCurrentRawStream(tensor.device)))
