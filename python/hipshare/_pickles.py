"""What lets pickled tensors pass through `multiprocessing` as its users expect."""

import os
import sys
from types import FrameType
from typing import NoReturn

from hipshare import _native


def watch_exit() -> None:
    """Keeps unopened pickles past `os._exit`, with which `multiprocessing` ends its forked workers.

    No exit handler runs then, and nothing of `multiprocessing`'s own runs after its queues' last pickle.
    """
    leave = os._exit

    def _exit(status: int) -> NoReturn:
        try:
            _native.before_exit()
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


def fail(cause: Exception) -> LostTensor:
    """Raises `cause`, unless a `multiprocessing.Pool` is reading its own queue, and would then wait for ever."""
    frame: FrameType | None = sys._getframe().f_back
    while frame is not None and frame.f_globals.get("__name__") in _QUEUE_MODULES:
        frame = frame.f_back
    if frame is not None and frame.f_globals.get("__name__") == "multiprocessing.pool":
        return LostTensor(cause)
    raise cause


_QUEUE_MODULES = ("multiprocessing.connection", "multiprocessing.queues")
