"""From the arrays that `publish` is given, to the tensors of a version."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from hipshare import _native
from hipshare._arrays import Array, export, is_torchs, pack
from hipshare._native import Tensor

Arrays = Mapping[str, Array] | Iterable[tuple[str, Array]]
_Named = list[tuple[str, Any]]


def in_place(arrays: Arrays, dtype: object, device: int | None, timeout: float | None) -> _Named:
    """The arrays' own memory, once the work on it is done."""
    if dtype is not None:
        raise ValueError("a cast takes a copy; leave out dtype or copy=False")
    named = [_checked(pair) for pair in _pairs(arrays)]
    tensors = _native.share_all(export(named, True), False, device, False, timeout)
    _native.finish(tensors, timeout)
    return [(name, tensor) for (name, _), tensor in zip(named, tensors)]


def snapshot(arrays: Arrays, dtype: object, device: int | None, timeout: float | None) -> _Named:
    """Copies that cannot be written."""
    wanted = None if dtype is None else _native.dtype_name(dtype)
    if wanted is not None and not _is_floating(wanted):
        raise ValueError(f"dtype is {wanted}; give a floating-point type, since only such tensors are cast")
    pairs = _pairs(arrays)
    if isinstance(pairs, Collection):
        return _copy([_checked(pair) for pair in pairs], wanted, device, timeout)
    # An iterator may free or refill an array as soon as it goes on, so a later one at its address is no tie.
    copies = []
    for pair in pairs:
        copies += _copy([_checked(pair)], wanted, device, timeout)
        del pair
    return copies


def _pairs(arrays: Any) -> Iterable[Any]:
    pairs = arrays.items() if hasattr(arrays, "items") else arrays
    if not isinstance(pairs, Iterable):
        raise TypeError(
            f"cannot publish a {type(arrays).__name__}; give named arrays, such as a state_dict()"
        )
    return pairs


def _checked(pair: Any) -> tuple[str, Any]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
        raise TypeError(
            "each array needs a string as its name; give a mapping, or pairs of a name and an array"
        )
    return pair[0], pair[1]


def _is_floating(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat"))


def _copy(named: _Named, dtype: str | None, device: int | None, timeout: float | None) -> _Named:
    arrays = dict(named)
    if len(arrays) < len(named):
        [(name, _)] = Counter(name for name, _ in named).most_common(1)
        raise ValueError(f"two tensors of the set are named {name!r}")
    if dtype is None:
        copies = _copy_as_they_are(arrays, device, timeout)
    else:
        to_cast = {name: array for name, array in named if _needs_cast(array, dtype)}
        rest = {name: array for name, array in named if name not in to_cast}
        copies = _copy_as_they_are(rest, device, timeout) | _cast(to_cast, dtype, device, timeout)
    return [(name, copies[name]) for name in arrays]


def _copy_as_they_are(arrays: dict[str, Any], device: int | None, timeout: float | None) -> dict[str, Tensor]:
    sources = dict(zip(arrays, export(list(arrays.items()), False)))
    packed = {name: source for name, source in sources.items() if not _native.needs_packing(source)}
    copies = dict(zip(packed, _native.share_all(list(packed.values()), True, device, True, timeout)))
    for name in arrays.keys() - packed.keys():
        copies[name] = _copy_one(name, pack(arrays[name]), device, timeout)
    return copies


def _cast(arrays: dict[str, Any], dtype: str, device: int | None, timeout: float | None) -> dict[str, Tensor]:
    of_torch = {name: array for name, array in arrays.items() if is_torchs(array)}
    copies = {}
    if of_torch:
        from hipshare import _torch_arrays

        casts = _torch_arrays.cast(list(of_torch.items()), dtype, device)
        _native.finish(casts, timeout)
        copies = dict(zip(of_torch, _native.protect(casts)))
    by_array: dict[int, Tensor] = {}
    for name in arrays.keys() - of_torch.keys():
        array = arrays[name]
        if not hasattr(array, "astype"):
            raise TypeError(
                f"cannot cast {name}, a {type(array).__name__}; give an array library's view of it"
            )
        if id(array) not in by_array:
            by_array[id(array)] = _copy_one(name, array.astype(dtype), device, timeout)
        copies[name] = by_array[id(array)]
    return copies


def _copy_one(name: str, made: Any, device: int | None, timeout: float | None) -> Tensor:
    """For what an array's own library has to make first, of which only one should exist at a time."""
    return _native.share_all(export([(name, made)], False), True, device, True, timeout)[0]


def _needs_cast(array: Any, dtype: str) -> bool:
    own = str(getattr(array, "dtype", "")).removeprefix("torch.")
    return own != dtype and _is_floating(own)
