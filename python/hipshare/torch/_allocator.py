"""PyTorch's own tensors in hipshare's memory."""

import ctypes
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from hipshare import _native

# For each device, the pools that no `with` block is using. PyTorch lets one block at a time use a pool.
_idle_pools: defaultdict[int, list[Any]] = defaultdict(list)


@contextmanager
def allocator(device: int | None = None) -> Iterator[None]:
    """Puts the tensors that this thread makes on `device` where `share` and `publish` need no copy.

    On the cuda back end these are CUDA tensors, by default of PyTorch's current device. On the cpu
    back end they are CPU tensors.
    """
    with _on_cpu(device) if _native.backend() == "cpu" else _on_cuda(device):
        yield


@contextmanager
def _on_cpu(device: int | None) -> Iterator[None]:
    outer = _native.place_cpu_storages(device or 0)
    try:
        yield
    finally:
        _native.place_cpu_storages(outer)


@contextmanager
def _on_cuda(device: int | None) -> Iterator[None]:
    device = torch.cuda.current_device() if device is None else device
    with torch.cuda.device(device):
        capturing = torch.cuda.is_current_stream_capturing()
    # Each replay of a graph writes to the blocks that its capture freed, so nothing else may have that pool.
    idle = [] if capturing else _idle_pools[device]
    try:
        pool = idle.pop()
    except IndexError:
        pool = _new_pool(device)
    try:
        with torch.cuda.use_mem_pool(pool, device):
            yield
    finally:
        idle.append(pool)


def _new_pool(device: int) -> Any:
    source = torch.cuda.memory.CUDAPluggableAllocator(
        _native.__file__, "hipshare_torch_allocate", "hipshare_torch_free"
    )
    with torch.cuda.device(device):
        pool = torch.cuda.MemPool(source.allocator())
    # PyTorch crashes if the allocator dies before the pool or its tensors, as it may at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((source, pool)))
    return pool
