"""Read-only weights in the hands of a loader that takes them for its own.

A loader may move, cast, join or overwrite what it is given. Here nothing moves, no write reaches the set, and
copying stops before it has gone far.
"""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

_Result = TypeVar("_Result")

# What else a loader computes from weights, such as a norm, it mostly drops again.
_COPYING = ("_to_copy", "cat", "clone", "stack")

REMEDY = "to share a model as loading leaves it, use hipshare.torch.shared_model"


class _Refusal(BaseException):
    """Not an Exception, which a loader would note and go on."""


class LoaderGuard(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self._tensors = tensors
        self._keys = {_storage(tensor): key for key, tensor in tensors.items()}
        self._elements = sum({tensor.data_ptr(): tensor.numel() for tensor in tensors.values()}.values())
        # How many elements have been copied from each address.
        self._copied: dict[int, int] = {}
        self._written: set[int] = set()

    def is_shared(self, tensor: object) -> bool:
        return (
            isinstance(tensor, torch.Tensor)
            and tensor.layout == torch.strided
            and _storage(tensor) in self._keys
        )

    def run(self, loader: Callable[[dict[str, torch.Tensor]], _Result]) -> _Result:
        """Calls `loader`. If that tries to write some of the tensors, calls it again with copies of those."""
        try:
            while True:
                written = set(self._written)
                lent = {key: self._lend(tensor) for key, tensor in self._tensors.items()}
                with self:
                    result = loader(lent)
                if written == self._written:
                    return result
        except _Refusal as refusal:
            raise ValueError(*refusal.args) from None

    def _lend(self, tensor: torch.Tensor) -> torch.Tensor:
        source = tensor.clone() if _storage(tensor) in self._written else tensor
        return _Lent.of(source, self)

    def count_copy(self, sources: Iterable[torch.Tensor], change: str, remedy: str = REMEDY) -> None:
        for source in filter(self.is_shared, sources):
            self._copied[source.data_ptr()] = source.numel()
            if sum(self._copied.copy().values()) > self._elements / 2:
                self._refuse(
                    source, f"{change}, and most of the model would be this process's own copy; {remedy}"
                )

    def _refuse(self, tensor: torch.Tensor, reason: str) -> NoReturn:
        raise _Refusal(f"loading {self._keys[_storage(tensor)]} {reason}")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        shared = list(filter(self.is_shared, tree_leaves((args, kwargs))))
        if not shared:
            return op(*args, **kwargs)
        parameters = op._schema.arguments
        given = dict(zip((parameter.name for parameter in parameters), args)) | kwargs
        outputs = [given.get(it.name) for it in parameters if it.alias_info and it.alias_info.is_write]
        if written := list(filter(self.is_shared, tree_leaves(outputs))):
            if torch.Tag.nondeterministic_seeded in op.tags:
                self._refuse(written[0], "overwrites it with random values; mend the model's _init_weights")
            self.count_copy(written, "overwrites it")
            self._written.update(map(_storage, written))
            args, kwargs = tree_map(lambda it: it.clone() if self.is_shared(it) else it, (args, kwargs))
        result = op(*args, **kwargs)
        if op.overloadpacket.__name__ not in _COPYING:
            return result
        made = [it for it in tree_leaves(result) if isinstance(it, torch.Tensor) and not self.is_shared(it)]
        if elements := sum(tensor.numel() for tensor in made):
            self.count_copy([source for source in shared if source.numel() <= elements], "rearranges it")
        return result


class _Lent(torch.Tensor):  # type: ignore[misc]
    """A checkpoint's tensor until the loader has taken it with `[...].to()`, which may be on any thread."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _source: torch.Tensor
    _guard: LoaderGuard

    @classmethod
    def of(cls, source: torch.Tensor, guard: LoaderGuard) -> torch.Tensor:
        lent = source.as_subclass(cls)
        lent._source, lent._guard = source, guard
        return lent

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self if index is ... else self._source[index]

    def to(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Ignores the device. Naming the right one would make transformers reserve the model's size there."""
        source, dtype = self._source, torch._C._nn._parse_to(*args, **kwargs)[1]
        if dtype not in (None, source.dtype):
            remedy = f"pass dtype={source.dtype}, or serve weights of the other type"
            self._guard.count_copy([source], f"casts it from {source.dtype} to {dtype}", remedy)
        return source.to(dtype=dtype).detach()


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
