"""Tensors from other libraries' arrays."""

import sys
from collections.abc import Iterable
from typing import Any, Protocol

from hipshare import _native
from hipshare._native import Tensor

_CUDA_DEVICE_TYPES = (2, 13)
_DEFAULT_STREAM = 1


class Array(Protocol):
    """Anything that speaks DLPack."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


def share(array: Array, *, copy: bool | None = None, device: int | None = None) -> Tensor:
    """A tensor that other processes can open, with the elements of a PyTorch, CuPy, JAX or NumPy array.

    An array in hipshare's memory, or any view of one, is shared in place. **Any other costs one copy**,
    which later writes to the array do not reach. `copy=False` raises ValueError rather than copy, and
    `copy=True` always copies. A copy is on `device`, else on the array's own, else on device 0.
    """
    return share_all([array], copy, device, None)[0]


def share_all(
    arrays: Iterable[Array], copy: bool | None, device: int | None, timeout: float | None
) -> list[Tensor]:
    """Like `share`, but arrays that overlap are copied together and still overlap."""
    return _native.share_all([_source(array, copy) for array in arrays], copy, device, timeout)


def _source(array: Any, copy: bool | None) -> object:
    if isinstance(array, Tensor):
        return array
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"cannot share a {type(array).__name__}; give an array that has __dlpack__")
    capsule = _capsule(array, copy)
    if copy is not False and _native.needs_packing(capsule):
        pack = getattr(array, "contiguous", None) or getattr(array, "copy", None)
        if pack is not None:
            return _capsule(pack(), copy)
    return capsule


def _capsule(array: Any, copy: bool | None) -> object:
    """The array's DLPack capsule, with the default stream ordered after the work on it."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        # PyTorch exports no gradients, no lazy signs, and only from its current device.
        array = array.detach().resolve_conj().resolve_neg()
        if array.is_cuda:
            with torch.cuda.device(array.device):
                capsule = _export(array, _DEFAULT_STREAM)
            if copy is not True:
                _native.guard_cuda_storage(array.untyped_storage())
            return capsule
    return _export(array, _DEFAULT_STREAM if array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES else None)


def _export(array: Any, stream: int | None) -> object:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:
        return array.__dlpack__(stream=stream)
