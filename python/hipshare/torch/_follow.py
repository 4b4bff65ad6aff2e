"""A model of a process's own, which takes in a publisher's versions."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils.dlpack import to_dlpack

from hipshare import _native
from hipshare._sets import TensorSet
from hipshare.torch._targets import Targets, are_equal
from hipshare.torch._wrap import wrap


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
    targets = Targets(model, strict)
    follower = Follower(_native.Follower(name, timeout), targets)
    try:
        follower.update(timeout=timeout)
    except BaseException:
        follower.close()
        raise
    return follower


class Follower:
    """What `follow` gives. The publisher waits for it until it is closed or dropped, or its process dies."""

    def __init__(self, native: _native.Follower, targets: Targets) -> None:
        self._native, self._targets = native, targets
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
        # The lock is not held during the wait, so each thread's own timeout holds.
        while True:
            native = self._native.next(timeout)
            with self._updating:
                if native.version() > self.version:
                    return self._take(native)
                # Another thread has just taken it.
                self._native.acknowledge(native)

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
        targets, _, lazy = self._targets.plan(version)
        transfer = _native.prepare_transfer(
            native, list(targets), list(map(to_dlpack, targets.values())), lazy
        )
        rest = [_for_torch(name, targets[name], wrap(version[name])) for name in transfer.rest]
        update = Update(version.version, version.metadata)

        # No step is Python code, in which Ctrl-C could leave a mix of two versions.
        meanwhile: list[Callable[[], object]] = [
            # Whatever was computed from the old values must not be taken for current.
            partial(torch._C._increment_version, list(targets.values())),
            torch.clear_autocast_cache,
            *(partial(target.copy_, source) for target, source in rest),
        ]
        last = [partial(setattr, self, "_current", update), partial(self._native.acknowledge, native)]
        with torch.inference_mode(), torch._C.DisableTorchFunction():
            transfer.run(meanwhile, last)
        return update


def _for_torch(name: str, target: torch.Tensor, source: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """What PyTorch can copy without fail: of an expanded dimension, only the first index."""
    target = target.detach()
    for axis, (size, stride) in enumerate(zip(target.shape, target.stride())):
        if size > 1 and stride == 0:
            first = source.narrow(axis, 0, 1)
            if not are_equal(source, first.expand_as(source)):
                raise ValueError(
                    f"the model's {name!r} repeats its values along dimension {axis}, and the version's does not; "
                    "make it contiguous"
                )
            target, source = target.narrow(axis, 0, 1), first
    return target, source
