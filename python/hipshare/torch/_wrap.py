"""PyTorch's view of hipshare's tensors."""

from collections.abc import Mapping
from weakref import WeakValueDictionary

import torch

from hipshare import _native

_DLPACK_CUDA = 2
_from_capsule = torch._C._from_dlpack

# The one storage of each group of tied tensors, while PyTorch has any of them.
_tied_storages: WeakValueDictionary[tuple[int, int], torch.UntypedStorage] = WeakValueDictionary()


def wrap(tensor: _native.Tensor) -> torch.Tensor:
    """What `torch.from_dlpack(tensor)` gives, without the microseconds that it spends finding the stream.

    The tensors of a set that overlap get one storage, so they are still tied after `torch.save`.
    """
    kind, device = tensor.__dlpack_device__()
    if kind != _DLPACK_CUDA:
        view = _from_capsule(tensor.__dlpack__())
    elif torch.cuda.is_initialized():
        view = _from_capsule(tensor.__dlpack__(stream=torch._C._cuda_getCurrentRawStream(device)))
    else:
        view = torch.from_dlpack(tensor)
    if tie := tensor._tie():
        key, all_bytes, offset = tie
        new = torch.from_dlpack(all_bytes).untyped_storage()
        storage = _tied_storages.setdefault(key, new)
        # `share_memory_` gives a storage other memory, after which its key may be a later version's too.
        if storage.data_ptr() != new.data_ptr():
            storage = _tied_storages[key] = new
        view.set_(storage, offset, view.shape, view.stride())
    return view


def state_dict(weights: Mapping[str, _native.Tensor]) -> dict[str, torch.Tensor]:
    """All of a set's tensors as PyTorch's, with no copy. They are read-only, though PyTorch cannot tell."""
    return {name: wrap(tensor) for name, tensor in weights.items()}
