"""A model of a process's own, which takes in a publisher's versions."""

import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils.dlpack import to_dlpack

from hipshare import _native
from hipshare._sets import TensorSet
from hipshare.torch._targets import Targets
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
        targets, _, lazy = self._targets.plan(version)
        checked = targets | {name: targets[name].clone() for name in lazy}
        transfer = _native.prepare_transfer(native, list(checked), list(map(to_dlpack, checked.values())))
        rest = [(targets[name], wrap(version[name])) for name in transfer.rest + lazy]
        update = Update(version.version, version.metadata)

        def copy() -> None:
            transfer.start()
            # Whatever was computed from the old values must not be taken for current.
            torch.autograd.graph.increment_version(list(targets.values()))
            torch.clear_autocast_cache()
            transfer.finish()
            _copy_with_torch(rest)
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
    if not pairs:
        return
    with torch.inference_mode():
        for target, source in pairs:
            target.copy_(source)
    for device in {tensor.device for pair in pairs for tensor in pair if tensor.is_cuda}:
        torch.cuda.synchronize(device)
