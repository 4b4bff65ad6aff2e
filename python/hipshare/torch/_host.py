"""A second copy of the native module, whose memory is the host's.

A copy has one back end, and a forked child cannot use a GPU's. CPU tensors must pass beside CUDA tensors, and
from forked workers, so they have a copy of their own. It starts at the first of them, and never touches a GPU.
"""

from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from hipshare import _native, _pickles


def _load() -> Any:
    # The dynamic linker loads a file once. It knows the copy by its number too, so that stays taken.
    copy = _native.copy_library(_native.__file__)
    name, path = f"{__name__}._native", f"/proc/self/fd/{copy}"
    library = module_from_spec(ModuleSpec(name, loader := ExtensionFileLoader(name, path), origin=path))
    loader.exec_module(library)
    library.serve_host()
    _pickles.libraries.append(library)
    return library


def as_public(error: Exception) -> Exception:
    """The copy has exception classes of its own, which no program can name."""
    return getattr(_native, type(error).__name__)(*error.args) if isinstance(error, host.Error) else error


try:
    host = _load()
except (OSError, ImportError) as cause:
    raise _native.Error(f"cannot load hipshare's library for CPU tensors from memory: {cause}") from cause
