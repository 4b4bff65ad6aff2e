"""What takes the place of PyTorch's own sharing of storages. Importing this puts it there.

Every pickle names this module, so a receiver that never called `install` also knows what it has received as
shared, and passes that on as the same memory. Its other tensors go PyTorch's way.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, UntypedStorage
from torch.multiprocessing import reductions
from torch.nn import Parameter
from torch.utils.data._utils import collate

from hipshare.torch import _passing
from hipshare.torch._host import host

_Reduced = tuple[Callable[..., Any], tuple[Any, ...]]

# Whether CPU storages that are not shared yet become hipshare's.
moves_storages = False
_is_collating = ContextVar("is_collating", default=False)


def _is_to_move(storage: UntypedStorage) -> bool:
    """What PyTorch calls shared stays where it is: a mapped file, or memory that others have already."""
    return (
        moves_storages and storage.device.type == "cpu" and storage.nbytes() > 0 and not _is_shared(storage)
    )


def _is_shared(storage: UntypedStorage) -> bool:
    return bool(host.is_held(storage) or _pytorch_is_shared(storage))


def _share_memory(storage: UntypedStorage) -> UntypedStorage:
    if _is_to_move(storage):
        _passing.move_to_shared(storage)
    return storage if host.is_held(storage) else _pytorch_share_memory(storage)


def _new_shared(cls: type, size: int, *, device: Any = "cpu") -> UntypedStorage:
    if moves_storages and size > 0 and torch.device(device).type == "cpu":
        storage = _passing.new_shared(size)
        return storage if _is_collating.get() else storage.fill_(0)
    return _pytorch_new_shared(size, device=device)


def _collate(batch: Any, **options: Any) -> Any:
    """PyTorch's own writes all of its new storage. Any other caller may count on zeros."""
    outer = _is_collating.set(True)
    try:
        return _pytorch_collate(batch, **options)
    finally:
        _is_collating.reset(outer)


def _send_from_host(storage: UntypedStorage) -> _passing.Sent | None:
    if not host.is_held(storage):
        if not _is_to_move(storage):
            return None
        _passing.move_to_shared(storage)
    return _passing.send(storage)


def _reduce_storage(storage: UntypedStorage) -> _Reduced:
    sent = _send_from_host(storage)
    return _pytorch_reduce_storage(storage) if sent is None else (_rebuild_storage, sent)


def _rebuild_storage(*sent: Any) -> UntypedStorage:
    return _passing.receive(*sent)


def _reduce_tensor(tensor: Tensor) -> _Reduced:
    """A shorter way for the usual tensor. PyTorch takes any other apart, and its storages come back here."""
    sent = None
    if _is_plain(tensor):
        storage = tensor.untyped_storage()
        sent = _passing.send(storage, tensor.get_device()) if tensor.is_cuda else _send_from_host(storage)
    if sent is None:
        return cast(_Reduced, reductions.reduce_tensor(tensor))
    view = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return _rebuild_tensor, (sent, _name(tensor.dtype), view, type(tensor) is Parameter, tensor.requires_grad)


@functools.cache
def _name(dtype: torch.dtype) -> str:
    """A pickle takes longer over the object."""
    return str(dtype).removeprefix("torch.")


def _is_plain(tensor: Tensor) -> bool:
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    has_names = _MAY_HAVE_NAMES and tensor.has_names()
    return bool(is_dense and tensor.is_leaf and not tensor._backward_hooks and not has_names)


def _rebuild_tensor(
    sent: _passing.Sent, dtype: str, view: tuple[Any, ...], is_parameter: bool, requires_grad: bool
) -> Tensor:
    storage = _passing.receive(*sent)
    tensor = torch.empty(0, dtype=getattr(torch, dtype), device=storage.device).set_(storage, *view)
    if is_parameter:
        return Parameter(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


class _Handle(NamedTuple):
    """Stands where PyTorch has a CUDA IPC handle, which hipshare's memory cannot have."""

    sent: _passing.Sent


def _share_cuda(storage: UntypedStorage) -> tuple[Any, ...]:
    gpu = storage.device.index
    sent = _passing.send(storage, gpu) if storage.is_cuda else None
    if sent is None:
        return tuple(_pytorch_share_cuda(storage))
    # It has no offset, and needs neither PyTorch's counter of receivers nor its event.
    return gpu, _Handle(sent), storage.nbytes(), 0, b"", 0, b"", False


def _new_shared_cuda(device: int, handle: Any, *others: Any) -> UntypedStorage:
    if isinstance(handle, _Handle):
        return _passing.receive(*handle.sent)
    return _pytorch_new_shared_cuda(device, handle, *others)


_MAY_HAVE_NAMES = hasattr(Tensor, "has_names")

_pytorch_is_shared, UntypedStorage.is_shared = UntypedStorage.is_shared, _is_shared
_pytorch_share_memory, UntypedStorage.share_memory_ = UntypedStorage.share_memory_, _share_memory
_pytorch_new_shared, UntypedStorage._new_shared = UntypedStorage._new_shared, classmethod(_new_shared)
_pytorch_share_cuda, UntypedStorage._share_cuda_ = UntypedStorage._share_cuda_, _share_cuda
_pytorch_new_shared_cuda = UntypedStorage._new_shared_cuda
UntypedStorage._new_shared_cuda = staticmethod(_new_shared_cuda)
_pytorch_reduce_storage, reductions.reduce_storage = reductions.reduce_storage, _reduce_storage
_pytorch_collate = collate.collate_tensor_fn
if collate.default_collate_fn_map.get(Tensor) is _pytorch_collate:
    collate.default_collate_fn_map[Tensor] = _collate
ForkingPickler.register(UntypedStorage, _reduce_storage)
ForkingPickler.register(Tensor, _reduce_tensor)
ForkingPickler.register(Parameter, _reduce_tensor)
