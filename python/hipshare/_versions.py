"""From the arrays that `publish` is given, to the tensors of a version."""

from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any

from hipshare import _native
from hipshare._arrays import Array, export, of_torch, pack
from hipshare._native import Tensor

Arrays = Mapping[str, Array] | Iterable[tuple[str, Array]]
_Named = Mapping[str, Any]
_Tensors = dict[str, Tensor]
# With the copies that may still be writing them. The version is prepared meanwhile.
_Gathered = tuple[_Tensors, _native.Snapshot | None]


def in_place(arrays: Arrays, dtype: object, device: int | None, timeout: float | None) -> _Gathered:
    """The arrays' own memory, once the work on it is done."""
    if dtype is not None:
        raise ValueError("a cast takes a copy; leave out dtype or copy=False")
    sources = export(_named(arrays), True)
    tensors = _native.share_all(list(sources.values()), False, device, timeout)
    _native.finish(tensors, timeout)
    return dict(zip(sources, tensors)), None


def snapshot(arrays: Arrays, dtype: object, device: int | None, timeout: float | None) -> _Gathered:
    """Copies that cannot be written."""
    wanted = None if dtype is None else _native.dtype_name(dtype)
    if wanted is not None and not _is_floating(wanted):
        raise ValueError(f"dtype is {wanted}; give a floating-point type, since only such tensors are cast")
    if isinstance(arrays, Collection) or not isinstance(arrays, Iterable):
        return _copy(_named(arrays), wanted, device, timeout)
    # An iterator may free or refill an array as soon as it goes on, so a later one at its address is no tie.
    copies: _Tensors = {}
    for pair in arrays:
        copy, unfinished = _copy({_name_of(pair, copies): pair[1]}, wanted, device, timeout)
        unfinished.finish()
        copies |= copy
        del pair, unfinished
    if not copies:
        raise ValueError("the iterator gave no array; it may have been used already")
    return copies, None


def _named(arrays: Any) -> _Named:
    if isinstance(arrays, dict) and set(map(type, arrays)) <= {str}:
        return arrays
    pairs = arrays.items() if hasattr(arrays, "items") else arrays
    if not isinstance(pairs, Iterable):
        raise TypeError(
            f"cannot publish a {type(arrays).__name__}; give named arrays, such as a state_dict()"
        )
    named: dict[str, Any] = {}
    for pair in pairs:
        name = _name_of(pair, named)
        named[name] = pair[1]
    return named


def _name_of(pair: Any, taken: Container[str]) -> str:
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
        raise TypeError(
            "each array needs a string as its name; give a mapping, or pairs of a name and an array"
        )
    if pair[0] in taken:
        raise ValueError(f"two tensors of the set are named {pair[0]!r}")
    return pair[0]


def _is_floating(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat"))


def _needs_cast(array: Any, dtype: str) -> bool:
    own = str(getattr(array, "dtype", "")).removeprefix("torch.")
    return own != dtype and _is_floating(own)


def _copy(
    arrays: _Named, dtype: str | None, device: int | None, timeout: float | None
) -> tuple[_Tensors, _native.Snapshot]:
    to_cast = {} if dtype is None else {name: it for name, it in arrays.items() if _needs_cast(it, dtype)}
    sources = export(
        {name: it for name, it in arrays.items() if name not in to_cast} if to_cast else arrays, False
    )
    unfinished = _native.Snapshot(list(sources.values()), False, device, timeout)
    names = list(sources)
    to_pack = [names.pop(place) for place in reversed(unfinished.to_pack)]
    copies = dict(zip(names, unfinished.tensors()))
    copies |= {name: _copy_one(name, pack(arrays[name]), device, timeout) for name in to_pack}
    if dtype is not None:
        copies |= _cast(to_cast, dtype, device, timeout)
    return {name: copies[name] for name in arrays}, unfinished


def _cast(arrays: _Named, dtype: str, device: int | None, timeout: float | None) -> _Tensors:
    copies = {}
    if tensors := of_torch(arrays):
        from hipshare import _torch_arrays

        casts = _torch_arrays.cast(tensors, dtype, device, timeout)
        copies = dict(zip(tensors, _native.protect(casts, timeout)))
    by_array: dict[int, Tensor] = {}
    for name in arrays.keys() - tensors.keys():
        array = arrays[name]
        if id(array) not in by_array:
            by_array[id(array)] = _copy_one(name, _as_type(name, array, dtype), device, timeout)
        copies[name] = by_array[id(array)]
    return copies


def _as_type(name: str, array: Any, dtype: str) -> Any:
    try:
        return array.astype(dtype)
    except (AttributeError, TypeError) as cause:
        raise TypeError(
            f"{name}, a {type(array).__name__}, cannot be cast to {dtype}; give torch.from_dlpack of it"
        ) from cause


def _copy_one(name: str, made: Any, device: int | None, timeout: float | None) -> Tensor:
    """For what an array's own library has to make first, of which only one should exist at a time."""
    copy = _native.Snapshot([export({name: made}, False)[name]], True, device, timeout)
    copy.finish()
    return copy.tensors()[0]
