"""Kernels that are compiled or loaded at run time."""

import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hipshare import _native
from hipshare._arrays import share
from hipshare._native import Tensor


class Kernel:
    """A kernel of a `Module`, which it keeps loaded."""

    def __init__(self, kernel: _native.Kernel) -> None:
        self._kernel = kernel

    def launch(
        self,
        blocks: int | Sequence[int],
        threads: int | Sequence[int],
        *arguments: Any,
        shared_memory: int = 0,
        cooperative: bool = False,
        strided: bool = False,
    ) -> None:
        """Runs a grid of `blocks`, each of `threads`. Both have one to three sizes, x first.

        A tensor, or an array in hipshare's memory, is the address of its first element, and None is a null pointer.
        It must be contiguous, unless `strided` says that the kernel knows its strides.
        Any other argument says its own type: a NumPy scalar, a ctypes value, a bool, or bytes.
        On a GPU this queues the kernel on the default stream. On the cpu back end it returns when that is done.
        """
        values = [_argument(place, value) for place, value in enumerate(arguments, 1)]
        self._kernel.launch((_axes(blocks), _axes(threads)), values, shared_memory, cooperative, strided)

    def resident_blocks(self, threads: int | Sequence[int], shared_memory: int = 0) -> int:
        """How many such blocks the device runs at once, which is the most in a cooperative launch."""
        return self._kernel.resident_blocks(math.prod(_axes(threads)), shared_memory)


class Module:
    """Kernels and variables, loaded for one device. `compile_module` and `load_module` make one."""

    def __init__(self, module: _native.Module) -> None:
        self._module = module

    def kernel(self, name: str) -> Kernel:
        """The kernel that is `extern "C"` with this name, or has this linker name, or is among the `exports`."""
        return Kernel(self._module.kernel(name))

    def kernel_names(self) -> list[str]:
        """The linker's names for its kernels."""
        return self._module.kernel_names()

    def read_variable(self, name: str) -> bytes:
        """The bytes of a `__device__`, `__constant__` or `__managed__` variable, after the launches so far."""
        return self._module.read_variable(name)

    def write_variable(self, name: str, value: Any) -> None:
        """Sets all of a variable, after the launches so far, from bytes or a NumPy or ctypes value."""
        self._module.write_variable(name, _bytes_of(f"the value for {name}", value))


def compile_module(
    source: str,
    *,
    name: str = "source.hip",
    headers: Mapping[str, str] | None = None,
    options: Iterable[str] = (),
    exports: Iterable[str] = (),
    device: int = 0,
) -> Module:
    """Compiles HIP C++ with hiprtc's compiler, or takes the result from the cache on disk, and loads it.

    `exports` are C++ names of kernels and variables, such as "scale<float>". An error in the source raises ValueError
    with the compiler's messages, which call the source by its `name`.
    """
    if isinstance(options, str) or isinstance(exports, str):
        raise TypeError("options and exports are lists of strings; put the one that you gave in a list")
    return Module(_native.Module.compile(device, (name, source), dict(headers or {}), [*options], [*exports]))


def load_module(path: str | os.PathLike[str], *, device: int = 0) -> Module:
    """Loads a file that `hipshare cc --genco` wrote. Trust it as you would one that you import."""
    return Module(_native.Module.load(device, path))


def _axes(sizes: int | Sequence[int]) -> list[int]:
    axes = [operator.index(size) for size in ([sizes] if not isinstance(sizes, Iterable) else sizes)]
    if not 1 <= len(axes) <= 3 or not all(0 < size < 1 << 32 for size in axes):
        raise ValueError(f"{sizes!r} is no size of a launch; give one to three positive numbers")
    return axes + [1] * (3 - len(axes))


def _argument(place: int, value: Any) -> Tensor | bytes:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, (tuple, list)):
        raise TypeError(f"argument {place} is a {type(value).__name__}; pass each of its items by itself")
    if not hasattr(value, "__dlpack__"):
        return bytes(8) if value is None else _bytes_of(f"argument {place}", value)
    try:
        return share(value, copy=False)
    except ValueError as error:
        remedy = (
            "make it with a hipshare.Pool or under hipshare.torch.allocator(), or copy it with hipshare.share"
        )
        raise ValueError(
            f"argument {place} cannot be used where it is, or as it is laid out; {remedy}"
        ) from error


def _bytes_of(what: str, value: Any) -> bytes:
    """An int or a float is refused, since nothing shows which of C's types a kernel wants."""
    try:
        return bytes([value]) if isinstance(value, bool) else memoryview(value).tobytes()
    except TypeError:
        remedy = "give its C type too, as numpy.float32(1) and ctypes.c_int(1) do"
        raise TypeError(f"{what} is a {type(value).__name__}; {remedy}") from None
