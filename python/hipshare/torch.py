"""PyTorch's own tensors in hipshare's memory. Importing this imports PyTorch."""

import ctypes
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hipshare import _native

__all__ = ["allocator", "wrap"]

_DLPACK_CUDA = 2

# For each device, the pools that no `with` block is using. PyTorch lets one block at a time use a pool.
_idle_pools: defaultdict[int, list[Any]] = defaultdict(list)


def wrap(tensor: _native.Tensor) -> torch.Tensor:
    """What `torch.from_dlpack(tensor)` gives, without the microseconds that it spends finding the stream."""
    on_cuda = tensor.__dlpack_device__()[0] == _DLPACK_CUDA and torch.cuda.is_initialized()
    if not on_cuda:
        return torch.from_dlpack(tensor)
    return torch.from_dlpack(tensor.__dlpack__(stream=torch._C._cuda_getCurrentRawStream(tensor.device)))


@contextmanager
def allocator(device: int | None = None) -> Iterator[None]:
    """Puts the tensors that this thread makes on `device` where `share` and `publish` need no copy.

    On the cuda back end these are CUDA tensors, by default of PyTorch's current device. On the cpu
    back end they are CPU tensors.
    """
    if _native.backend() == "cpu":
        with _Rehousing(_cpu_pool(device or 0)):
            yield
        return
    device = torch.cuda.current_device() if device is None else device
    try:
        pool = _idle_pools[device].pop()
    except IndexError:
        pool = _new_pool(device)
    try:
        with torch.cuda.use_mem_pool(pool, device):
            yield
    finally:
        _idle_pools[device].append(pool)


@cache
def _cpu_pool(device: int) -> _native.Pool:
    return _native.Pool(device)


def _new_pool(device: int) -> Any:
    source = torch.cuda.memory.CUDAPluggableAllocator(
        _native.__file__, "hipshare_torch_allocate", "hipshare_torch_free"
    )
    with torch.cuda.device(device):
        pool = torch.cuda.MemPool(source.allocator())
    # PyTorch crashes if the allocator dies before the pool or its tensors, as it may at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((source, pool)))
    return pool


class _Rehousing(TorchDispatchMode):  # type: ignore[misc]
    """Stands in for the CPU allocator, which PyTorch does not let Python replace: moves each new result."""

    def __init__(self, pool: _native.Pool) -> None:
        super().__init__()
        self._pool = pool

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = operator(*args, **(kwargs or {}))
        # torch.tensor() shows its result here as an argument of lift_fresh.
        given = [] if operator is torch.ops.aten.lift_fresh.default else _plain_tensors((args, kwargs))
        old = {tensor.untyped_storage().data_ptr() for tensor in given}
        for tensor in _plain_tensors(results):
            storage = tensor.untyped_storage()
            # A storage that cannot be resized is borrowed, as from NumPy, and must stay where it is.
            if storage.nbytes() and storage.resizable() and storage.data_ptr() not in old:
                home = torch.from_dlpack(self._pool.empty(storage.nbytes(), "uint8")).untyped_storage()
                if operator is not torch.ops.aten.empty.memory_format:
                    home.copy_(storage)
                tensor.set_(home, tensor.storage_offset(), tensor.shape, tensor.stride())
        return results


def _plain_tensors(values: object) -> list[Any]:
    return [
        value
        for value in tree_leaves(values)
        if type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.is_cpu
        and value.layout == torch.strided
        and not value.is_quantized
    ]
