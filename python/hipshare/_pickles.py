"""What lets pickled tensors pass through `multiprocessing` as its users expect."""

import os
import sys
from multiprocessing.reduction import ForkingPickler
from types import FrameType
from typing import Any, NoReturn

from hipshare import _native

# Each copy of the native module that this process has loaded.
libraries: list[Any] = [_native]


def watch_exit() -> None:
    """Keeps unopened pickles past `os._exit`, with which `multiprocessing` ends its forked workers.

    No exit handler runs then, and nothing of `multiprocessing`'s own runs after its queues' last pickle.
    """
    leave = os._exit

    def _exit(status: int) -> NoReturn:
        try:
            for library in libraries:
                library.before_exit()
        finally:
            leave(status)

    os._exit = _exit


class LostTensor:
    """Stands for a tensor that could not be unpickled, and raises the cause when it is used."""

    def __init__(self, cause: Exception) -> None:
        self._cause = cause

    def __getattr__(self, name: str) -> NoReturn:
        raise self._cause

    def __reduce__(self) -> NoReturn:
        raise self._cause

    def __repr__(self) -> str:
        return f"<a hipshare.Tensor that was lost: {self._cause}>"


def mark(cause: Exception) -> None:
    """Has `_load` take it for the loss of a tensor."""
    vars(cause)[_MARK] = True


def fail(cause: Exception) -> LostTensor:
    """Raises `cause`, unless that would end a `multiprocessing.Pool`'s reading of its own queue.

    `_load` prevents that, but is not yet in place for a message whose own unpickling imports this package.
    """
    mark(cause)
    if _pool_reader(sys._getframe().f_back):
        return LostTensor(cause)
    raise cause


def _pool_reader(frame: FrameType | None) -> str | None:
    """The name of the function of `multiprocessing.Pool` for which this frame receives, if it does."""
    queue = None
    while frame is not None and frame.f_globals.get("__name__") in _QUEUE_MODULES:
        queue, frame = frame.f_locals.get("self"), frame.f_back
    if frame is None or frame.f_globals.get("__name__") != "multiprocessing.pool":
        return None
    # A worker's task may itself be a queue's method.
    is_task = frame.f_code.co_name == "worker" and queue is not frame.f_locals.get("inqueue")
    return None if is_task else frame.f_code.co_name


def _load(data: Any, /, **options: Any) -> Any:
    """Unpickles for `multiprocessing`. A `Pool`'s task or result with a lost tensor becomes one that fails."""
    try:
        return _plain_load(data, **options)
    except Exception as cause:
        reader = _pool_reader(sys._getframe().f_back)
        if reader is None or _MARK not in vars(cause):
            raise
        import pickletools

        # Both start with the job's number and their place in it.
        numbers = (value for code, value, _ in pickletools.genops(bytes(data)) if code.name in _INTEGERS)
        place = next(numbers), next(numbers)
        return (*place, _raise, (cause,), {}) if reader == "worker" else (*place, (False, cause))


def _raise(cause: Exception) -> NoReturn:
    raise cause


_QUEUE_MODULES = ("multiprocessing.connection", "multiprocessing.queues")
_INTEGERS = ("BININT", "BININT1", "BININT2", "LONG1")
_MARK = "_is_from_a_tensors_pickle"
_plain_load = ForkingPickler.loads
ForkingPickler.loads = _load
