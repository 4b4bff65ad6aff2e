"""PyTorch's view of hipshare's tensors."""

from collections.abc import Callable, Mapping
from typing import Any, overload
from weakref import WeakValueDictionary

import torch

from hipshare import _native

_NOT_PLAIN = {_native.Tensor, dict, list, tuple}
_from_capsule = torch._C._from_dlpack

# The one storage of each group of tied tensors, while PyTorch has any of them.
_tied_storages: WeakValueDictionary[tuple[int, int], torch.UntypedStorage] = WeakValueDictionary()


@overload
def wrap(tensor: _native.Tensor) -> torch.Tensor: ...
@overload
def wrap(tensor: Any) -> Any: ...
def wrap(tensor: Any) -> Any:
    """What `torch.from_dlpack(tensor)` gives, without the microseconds that it spends finding the stream.

    The tensors of a set that overlap get one storage, so they are still tied after `torch.save`. Given a
    whole message, it gives that with each tensor wrapped.
    """
    if type(tensor) is not _native.Tensor:
        return _wrap_each(tensor)
    capsule = tensor._capsule(_current_stream)
    return _wrap_tied(tensor) if capsule is None else _from_capsule(capsule)


def _first_stream(device: int) -> int:
    """Starts PyTorch's use of CUDA, after which it can be asked directly."""
    global _current_stream
    torch.cuda.init()
    _current_stream = torch._C._cuda_getCurrentRawStream
    return _current_stream(device)


_current_stream: Callable[[int], int] = _first_stream


def _wrap_tied(tensor: Any) -> torch.Tensor:
    key, all_bytes, offset = tensor._tie()
    view, new = torch.from_dlpack(tensor), torch.from_dlpack(all_bytes).untyped_storage()
    storage = _tied_storages.setdefault(key, new)
    # `share_memory_` gives a storage other memory, after which its key may be a later version's too.
    if storage.data_ptr() != new.data_ptr():
        storage = _tied_storages[key] = new
    return view.set_(storage, offset, view.shape, view.stride())


def _wrap_each(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: wrap(item) if type(item) in _NOT_PLAIN else item for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind([wrap(item) if type(item) in _NOT_PLAIN else item for item in value])
    return value


def state_dict(weights: Mapping[str, _native.Tensor]) -> dict[str, torch.Tensor]:
    """All of a set's tensors as PyTorch's, with no copy. They are read-only, though PyTorch cannot tell."""
    return {name: wrap(tensor) for name, tensor in weights.items()}
