"""Prepares for sharing AMD's runtime with other libraries, whichever of them starts it."""

import os
from importlib.util import find_spec
from pathlib import Path

from hipshare import _native


def keep_launches_free() -> None:
    """ROCm 7 locks a stream while it waits for fewer commands there than this, which it reads at its start.

    hipshare waits for all streams after a drop or a pickle, so other libraries' next launches would wait too.
    """
    if os.access("/dev/kfd", os.F_OK):
        os.environ.setdefault("DEBUG_CLR_BATCH_CPU_SYNC_SIZE", "0")


def follow_pytorch() -> None:
    """Has both use one copy of the runtime. It imports nothing, and starts nothing."""
    if _library("torch", "libtorch_hip.so"):
        # PyTorch's own wheels bring the runtime, and AMD's have it in another package. Others use the system's.
        _native.prefer_amd(
            _library("torch", "libamdhip64.so*") or _library("_rocm_sdk_core", "libamdhip64.so*")
        )


def _library(package: str, pattern: str) -> Path | None:
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):  # a program has put something else in sys.modules
        return None
    folders = spec and spec.submodule_search_locations or []
    return min((path for folder in folders for path in Path(folder, "lib").glob(pattern)), default=None)
