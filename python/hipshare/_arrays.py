"""Tensors from other libraries' arrays."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, SupportsIndex

from hipshare import _native
from hipshare._native import Tensor

# DLPack's number for the default stream, by its types for CUDA, ROCm and CUDA's managed memory.
_DEFAULT_STREAMS = {2: 1, 10: 0, 13: 1}


class Array(Protocol):
    """Anything that speaks DLPack."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


def share(array: Array, *, copy: bool | None = None, device: int | None = None) -> Tensor:
    """A tensor that other processes can open, with the elements of a PyTorch, CuPy, JAX or NumPy array.

    An array in hipshare's memory, or any view of one, is shared in place. **Any other costs one copy**,
    which later writes to the array do not reach. `copy=False` raises ValueError rather than copy, and
    `copy=True` always copies. A copy is on `device`, else on the array's own, else on device 0.
    """
    sources = export_packed([array], copy is not True, copy is not False)
    return _native.share_all(sources, copy, device, None)[0]


def export_for_message(arrays: Sequence[Any]) -> list[object]:
    if any(type(array).__name__ == "MaskedArray" for array in arrays):
        raise TypeError("a masked array would arrive without its mask; send its `data` and its `mask`")
    return export_packed(arrays, True, True)


def export_packed(arrays: Sequence[Any], in_place: bool, packs: bool) -> list[object]:
    """`export` for arrays with no names. If it `packs`, a copy of them will have no gaps."""
    named = (
        {"the array": arrays[0]} if len(arrays) == 1 else {f"array {at}": it for at, it in enumerate(arrays)}
    )
    sources = export(named, in_place)
    if packs and (gappy := [name for name, source in sources.items() if _native.needs_packing(source)]):
        sources |= export({name: pack(named[name]) for name in gappy}, in_place)
    return list(sources.values())


def device_type() -> str:
    """What PyTorch calls the back end's devices. An AMD GPU is "cuda" to it."""
    return "cpu" if _native.backend() == "cpu" else "cuda"


def device_number(device: object) -> int | None:
    """For a device as PyTorch names it, such as 1, "cuda:1" or "cpu". None is the default one."""
    if device is None or isinstance(device, SupportsIndex):
        return None if device is None else int(device)
    kind, _, number = str(device).partition(":")
    if kind not in (device_type(), _native.backend()) or not (number.isdecimal() or not number):
        raise ValueError(f"{device!r} is no device of the {_native.backend()} back end; see HIPSHARE_BACKEND")
    return int(number) if number else None


def pack(array: Any) -> Any:
    """The same elements with no gaps, if the array's library can give that."""
    method = getattr(array, "contiguous", None) or getattr(array, "copy", None)
    return array if method is None else method()


def of_torch(arrays: Mapping[str, Any]) -> Mapping[str, Any]:
    """Those that are PyTorch's."""
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", ())
    kinds = {kind: issubclass(kind, tensor_type) for kind in set(map(type, arrays.values()))}
    return arrays if all(kinds.values()) else {name: it for name, it in arrays.items() if kinds[type(it)]}


def export(arrays: Mapping[str, Any], in_place: bool) -> dict[str, object]:
    """What `_native` takes for each array, with the default stream ordered after the work on it.

    `in_place` says that other processes may come to hold the arrays' own memory.
    """
    capsules = {}
    if tensors := of_torch(arrays):
        from hipshare import _torch_arrays

        capsules = _torch_arrays.export(tensors, in_place)
    if len(capsules) == len(arrays):
        return capsules
    return {name: capsules.get(name) or _export(name, array) for name, array in arrays.items()}


def _export(name: str, array: Any) -> object:
    if isinstance(array, Tensor):
        return array
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"cannot share {name}, a {type(array).__name__}; give an array that has __dlpack__")
    stream = _DEFAULT_STREAMS.get(array.__dlpack_device__()[0])
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:
        return array.__dlpack__(stream=stream)
