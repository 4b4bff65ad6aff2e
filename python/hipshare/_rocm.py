"""Has a PyTorch for ROCm and hipshare use one copy of AMD's runtime, whichever of them starts first."""

from importlib.util import find_spec
from pathlib import Path

from hipshare import _native


def follow_pytorch() -> None:
    """It imports nothing, and starts nothing."""
    if _library("torch", "libtorch_hip.so"):
        # PyTorch's own wheels bring the runtime, and AMD's have it in another package. Others use the system's.
        _native.prefer_amd(_library("torch", "libamdhip64.so*") or _library("_rocm_sdk_core", "libamdhip64.so*"))


def _library(package: str, pattern: str) -> Path | None:
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):  # a program has put something else in sys.modules
        return None
    folders = spec and spec.submodule_search_locations or []
    return min((path for folder in folders for path in Path(folder, "lib").glob(pattern)), default=None)
