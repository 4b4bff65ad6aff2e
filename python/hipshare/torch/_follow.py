"""A model of a process's own, which takes in a publisher's versions."""

import threading
import time
from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils.dlpack import to_dlpack

from hipshare import _native
from hipshare._sets import TensorSet
from hipshare._torch_arrays import identity, plain
from hipshare.torch._wrap import wrap

_Tensors = dict[str, torch.Tensor]
# How many names a message lists.
_SHOWN = 3


class Update(NamedTuple):
    """The version that a model now has, and what that was published with."""

    version: int
    metadata: Any


def follow(
    name: str,
    model: torch.nn.Module | Mapping[str, torch.Tensor],
    *,
    strict: bool = True,
    timeout: float | None = 0,
) -> "Follower":
    """Copies the newest version of the set `name` into `model`, and gives what copies later ones.

    `model` is a module, whose state dict is filled, or a mapping of tensors. Unless `strict`, names that only one
    side has are left out. It waits `timeout` seconds for a first version, then raises NotFoundError.
    """
    if isinstance(model, torch.nn.Module):
        _check_state_is_its_own(model)
    elif not isinstance(model, Mapping):
        raise TypeError(f"cannot follow with a {type(model).__name__}; give a module or a mapping of tensors")
    follower = Follower(_native.Follower(name, timeout), model, strict)
    try:
        follower.update(timeout=timeout)
    except BaseException:
        follower.close()
        raise
    return follower


class Follower:
    """What `follow` gives. The publisher waits for it until it is closed or dropped, or its process dies."""

    def __init__(self, native: _native.Follower, model: Any, strict: bool) -> None:
        self._native, self._model, self._strict = native, model, strict
        self._updating = threading.Lock()
        self._current = Update(0, {})

    @property
    def version(self) -> int:
        """The version that the model has."""
        return self._current.version

    @property
    def metadata(self) -> Any:
        return self._current.metadata

    def update(self, *, timeout: float | None = None) -> Update:
        """Waits for a newer version, and copies the newest into the model's own storage.

        It comes after all the work that is queued on the model's GPUs, and is complete when it returns. If it
        raises TimeoutError, or the version does not fit the model, no weight has changed.
        """
        began = time.monotonic()
        is_endless = timeout is None or not 0 <= timeout < threading.TIMEOUT_MAX
        if not self._updating.acquire(timeout=-1 if timeout is None or is_endless else timeout):
            raise TimeoutError("timed out waiting for another thread's update")
        try:
            if timeout is not None and not is_endless:
                timeout = max(timeout - (time.monotonic() - began), 0)
            return self._take(self._native.next(timeout))
        finally:
            self._updating.release()

    def close(self) -> None:
        """Stops following. An `update` that waits in another thread raises EOFError."""
        self._native.close()

    def __enter__(self) -> "Follower":  # noqa: PYI034 (Python 3.10 has no Self)
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Follower cannot be pickled or copied; call follow in each process")

    def _take(self, native: _native.Set) -> Update:
        version = TensorSet(native)
        targets = _match(_tensors_of(self._model), version, self._strict)
        # The bytes of a lazily conjugated or negated tensor are not its values.
        lazy = [name for name, tensor in targets.items() if tensor.is_conj() or tensor.is_neg()]
        checked = targets | {name: targets[name].clone() for name in lazy}
        transfer = _native.prepare_transfer(native, [(name, to_dlpack(it)) for name, it in checked.items()])
        rest = [(targets[name], wrap(version[name])) for name in transfer.rest + lazy]
        update = Update(version.version, version.metadata)

        def copy() -> None:
            transfer.run()
            _copy_with_torch(rest)
            # Whatever was computed from the old values must not be taken for current.
            torch.autograd.graph.increment_version(list(targets.values()))
            torch.clear_autocast_cache()
            self._current = update
            self._native.acknowledge(native)

        try:
            copy()
        except BaseException:
            # Ctrl-C must not leave a mix of two versions.
            copy()
            raise
        return update


def _copy_with_torch(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    with torch.inference_mode():
        for target, source in pairs:
            target.copy_(source)
    for device in {tensor.device for pair in pairs for tensor in pair if tensor.is_cuda}:
        torch.cuda.synchronize(device)


def _tensors_of(model: Any) -> _Tensors:
    """Looked up at each update, since a module may have replaced a buffer or been moved."""
    state = model.state_dict(keep_vars=True) if isinstance(model, torch.nn.Module) else model
    return {name: plain(name, value) for name, value in state.items() if isinstance(value, torch.Tensor)}


def _check_state_is_its_own(model: torch.nn.Module) -> None:
    own = chain(model.named_parameters(), model.named_buffers())
    storages = {plain(name, tensor).untyped_storage().data_ptr() for name, tensor in own}
    for name, tensor in _tensors_of(model).items():
        if tensor.numel() and tensor.untyped_storage().data_ptr() not in storages:
            raise ValueError(
                f"the model's state dict makes {name!r} anew, so a copy into that would be lost; give follow a "
                "mapping of the tensors that the model computes with"
            )


def _match(tensors: _Tensors, version: TensorSet, strict: bool) -> _Tensors:
    """The tensors to fill, once it is known that the version has what they need."""
    names = set(version)
    targets = {name: tensor for name, tensor in tensors.items() if name in names}
    # A tied tensor needs only one of its names.
    missing = [name for name in tensors if name not in names]
    if missing:
        filled = {identity(tensor) for tensor in targets.values()}
        missing = [name for name in missing if identity(tensors[name]) not in filled]
    surplus = sorted(names.difference(tensors))
    if (missing or surplus) and (strict or not targets):
        faults = [f"it lacks {_some(missing)}"] if missing else []
        faults += [f"the model lacks {_some(surplus)}"] if surplus else []
        remedy = "pass strict=False to take the rest" if targets else "look for a prefix on one side"
        raise ValueError(f"{_describe(version)} does not fit the model: {', and '.join(faults)}; {remedy}")
    return _without_ties(targets, version)


def _without_ties(targets: _Tensors, version: TensorSet) -> _Tensors:
    first_at: dict[int, str] = {}
    distinct = dict(targets)
    for name, tensor in targets.items():
        first = first_at.setdefault(tensor.data_ptr(), name)
        if first != name and identity(targets[first]) == identity(tensor):
            if not _are_equal(wrap(version[first]), wrap(version[name])):
                raise ValueError(
                    f"the model ties {name!r} to {first!r}, but they differ in {_describe(version)}; untie them"
                )
            del distinct[name]
    return distinct


def _are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    if identity(one) == identity(other):
        return True
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    # As bytes, since a NaN equals nothing.
    one, other = (tensor.contiguous().view(-1).view(torch.uint8) for tensor in (one, other))
    return bool(torch.equal(one, other))


def _describe(version: TensorSet) -> str:
    return f"version {version.version} of {version.name!r}"


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(map(repr, list(names)[:_SHOWN])) + more
