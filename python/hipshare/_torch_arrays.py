"""PyTorch's tensors as arrays to share. Only a program that has imported PyTorch gets here."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from hipshare import _native
from hipshare._native import Tensor

_PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter}


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether it only stands for other tensors, as DTensor and torchao's quantised ones do."""
    if type(tensor) in _PLAIN_TYPES or type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        return False
    try:
        tensor.untyped_storage().data_ptr()
    except RuntimeError:
        return True
    return False


def is_sharded(tensor: Any) -> bool:
    """Whether it is a DTensor of which this rank has only a part."""
    if not hasattr(tensor, "full_tensor"):
        return False
    return tensor.device_mesh.size() > 1 and not all(place.is_replicate() for place in tensor.placements)


def plain(name: str, tensor: Any) -> torch.Tensor:
    """The tensor whose own strided memory has these elements."""
    if type(tensor) not in _PLAIN_TYPES:
        tensor = _unwrap(name, tensor)
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, and has no values; load it first")
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        raise TypeError(
            f"{name} is sparse, nested or quantised; give dense tensors of its values or its parts"
        )
    if not tensor.untyped_storage().nbytes() and tensor.numel():
        raise ValueError(f"{name} has no memory, since its storage has been freed; gather or load it first")
    return tensor


def _unwrap(name: str, tensor: Any) -> Any:
    kind = type(tensor).__name__
    if hasattr(tensor, "full_tensor"):
        if is_sharded(tensor):
            # A gather that only some ranks enter would hang.
            raise TypeError(
                f"{name} is a {kind} that is spread over ranks; to publish it, have every rank run through "
                "((k, v.full_tensor() if isinstance(v, DTensor) else v) for k, v in state.items()), and one "
                "publish that; to follow, use a model that is whole"
            )
        return tensor.to_local()
    if kind == "AsyncCollectiveTensor":
        return tensor.wait()
    if torch.nn.parameter.is_lazy(tensor):
        raise ValueError(f"{name} is not initialised; run the model once first")
    if is_wrapper(tensor):
        raise TypeError(f"{name} is a {kind}, which has no memory of its own; give the tensors inside it")
    return tensor


def export(given: Mapping[str, Any], in_place: bool) -> dict[str, object]:
    """Capsules, with the default streams ordered after the current ones.

    `Tensor.__dlpack__` does that for each tensor, which is as slow as copying it.
    """
    tensors = list(given.values())
    capsules = _capsules_if_plain(tensors)
    if capsules is None:
        tensors = [plain(name, tensor).resolve_conj().resolve_neg() for name, tensor in given.items()]
        capsules = list(map(to_dlpack, tensors))
    for device in set(map(torch.Tensor.get_device, tensors)):
        if device >= 0 and torch._C._cuda_getCurrentRawStream(device):
            torch.cuda.default_stream(device).wait_stream(torch.cuda.current_stream(device))
    if in_place:
        for tensor in tensors:
            if tensor.is_cuda:
                _native.guard_cuda_storage(tensor.untyped_storage())
    return dict(zip(given, capsules))


def _capsules_if_plain(tensors: Collection[torch.Tensor]) -> list[object] | None:
    """A GPU copies a tensor as fast as Python looks at one, so the usual case has no loop of Python's."""
    # PyTorch refuses all else that `plain` refuses, but cannot say which tensor it is.
    with suppress(RuntimeError, BufferError):
        if (
            _PLAIN_TYPES.issuperset(map(type, tensors))
            and not any(map(torch.Tensor.is_conj, tensors))
            and not any(map(torch.Tensor.is_neg, tensors))
            and all(map(torch.UntypedStorage.nbytes, map(torch.Tensor.untyped_storage, tensors)))
        ):
            return list(map(to_dlpack, tensors))
    return None


def identity(tensor: torch.Tensor) -> tuple[object, ...]:
    """What tied tensors have in common."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_neg(), tensor.is_conj()


def cast(tensors: Mapping[str, Any], dtype: str, device: int | None, timeout: float | None) -> list[Tensor]:
    """Queues each tensor's cast, straight into new memory of hipshare's. Tied ones stay tied."""
    sources = [plain(name, tensor).detach() for name, tensor in tensors.items()]
    for gpu in {source.get_device() for source in sources if source.is_cuda}:
        _native.finish_device(gpu, timeout)
    by_device: defaultdict[int, dict[object, torch.Tensor]] = defaultdict(dict)
    for source in sources:
        by_device[max(source.get_device(), 0) if device is None else device][identity(source)] = source
    copies = {}
    for target, distinct in by_device.items():
        places = _native.carve(target, [(source.shape, dtype) for source in distinct.values()])
        for (key, source), place in zip(distinct.items(), places):
            torch.from_dlpack(place).copy_(source)
            copies[key] = place
    return [copies[identity(source)] for source in sources]
