"""PyTorch's own tensors in hipshare's memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from hipshare import _native
from hipshare.torch import _cuda_pools


@contextmanager
def allocator(device: int | None = None) -> Iterator[None]:
    """Puts the tensors that this thread makes on `device` where `share` and `publish` need no copy.

    On a GPU these are CUDA tensors, by default of PyTorch's current device. On the cpu
    back end they are CPU tensors.
    """
    with _on_cpu(device) if _native.backend() == "cpu" else _cuda_pools.block(device):
        yield


@contextmanager
def _on_cpu(device: int | None) -> Iterator[None]:
    outer = _native.place_cpu_storages(device or 0)
    try:
        yield
    finally:
        _native.place_cpu_storages(outer)
