"""Which of a follower's tensors a version fills."""

from collections.abc import Collection, Mapping
from itertools import chain
from operator import is_, itemgetter
from typing import Any

import torch

from hipshare._sets import TensorSet
from hipshare._torch_arrays import all_plain, identity, plain
from hipshare.torch._wrap import wrap

_Tensors = dict[str, torch.Tensor]
# How many names a message lists.
_SHOWN = 3
_tables_of = itemgetter("_parameters", "_buffers", "_modules")


class Targets:
    """A module's state or a mapping, as it is at each update: a buffer may have been replaced, or the model moved."""

    def __init__(self, model: Any, strict: bool) -> None:
        if not isinstance(model, torch.nn.Module | Mapping):
            raise TypeError(
                f"cannot follow with a {type(model).__name__}; give a module or a mapping of tensors"
            )
        self._model, self._strict = model, strict
        # A state dict takes half as long to make as a GPU takes to copy it, so it is kept until the module changes.
        self._state: _Tensors | None = None
        self._attributes: list[dict[str, Any]] = []
        self._members: list[object] = []
        self._tensors()

    def match(self, version: TensorSet) -> _Tensors:
        """The tensors to fill, once it is known that the version has their names."""
        return _without_ties(_named_in(version, self._tensors(), self._strict), version)

    def _tensors(self) -> Mapping[str, torch.Tensor]:
        if not isinstance(self._model, torch.nn.Module):
            return all_plain(_only_tensors(self._model))
        members = self._list_members()
        if (
            self._state is not None
            and len(members) == len(self._members)
            and all(map(is_, members, self._members))
        ):
            return all_plain(self._state)

        self._state = None
        state = _only_tensors(self._model.state_dict(keep_vars=True))
        own = {id(tensor): tensor for tensor in chain(self._model.parameters(), self._model.buffers())}
        if made := {name: tensor for name, tensor in state.items() if id(tensor) not in own}:
            _check_are_views(made, own.values())
        elif not any(isinstance(module, torch.jit.ScriptModule) for module in self._model.modules()):
            self._attributes = [vars(module) for module in self._model.modules()]
            self._state, self._members = state, self._list_members()
        return all_plain(state)

    def _list_members(self) -> list[object]:
        tables = list(filter(None, chain.from_iterable(map(_tables_of, self._attributes))))
        return [*chain.from_iterable(tables), *chain.from_iterable(map(dict.values, tables))]


def _only_tensors(state: Mapping[str, Any]) -> _Tensors:
    return {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}


def _check_are_views(made: _Tensors, own: Collection[torch.Tensor]) -> None:
    storages = {plain("a tensor of the model", tensor).untyped_storage().data_ptr() for tensor in own}
    for name, tensor in all_plain(made).items():
        if tensor.numel() and tensor.untyped_storage().data_ptr() not in storages:
            raise ValueError(
                f"the model's state dict makes {name!r} anew, so a copy into that would be lost; give follow a "
                "mapping of the tensors that the model computes with"
            )


def _named_in(version: TensorSet, tensors: Mapping[str, torch.Tensor], strict: bool) -> _Tensors:
    names = set(version)
    if names == tensors.keys():
        return dict(tensors)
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
    return targets


def _without_ties(targets: _Tensors, version: TensorSet) -> _Tensors:
    if len(set(map(torch.Tensor.data_ptr, targets.values()))) == len(targets):
        return targets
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
