"""Which of a follower's tensors a version fills."""

from collections.abc import Collection, Mapping
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

import torch

from hipshare._sets import TensorSet
from hipshare._torch_arrays import identity, plain
from hipshare.torch._wrap import wrap

_Tensors = dict[str, torch.Tensor]
# How many names a message lists.
_SHOWN = 3


class Plan(NamedTuple):
    """How the versions that have certain names fill a model."""

    # Each tied tensor has one name here.
    tensors: _Tensors
    # Each name that is left out for a tie, with the one that is kept.
    ties: list[tuple[str, str]]
    # Those whose bytes are not their values, being conjugated or negated only when they are read.
    lazy: list[str]


class Targets:
    """A module's state or a mapping, as it is at each update: a buffer may have been replaced, or the model moved.

    A plan takes as long to make as a GPU takes to carry it out, so it is kept until either side changes.
    """

    def __init__(self, model: Any, strict: bool) -> None:
        if not isinstance(model, torch.nn.Module | Mapping):
            raise TypeError(
                f"cannot follow with a {type(model).__name__}; give a module or a mapping of tensors"
            )
        self._model, self._strict = model, strict
        self._last: tuple[list[str], _Watch, Plan] | None = None
        # A model that cannot follow is refused before any wait for a version.
        _state_of(model)

    def plan(self, version: TensorSet) -> Plan:
        """Raises ValueError if the version's names or ties do not fit."""
        names = list(version)
        if self._last is not None and self._last[0] == names and self._last[1].is_unchanged():
            plan = self._last[2]
        else:
            state, watch = _state_of(self._model)
            plan = _without_ties(_named_in(version, state, self._strict))
            self._last = None if watch is None else (names, watch, plan)
        for name, first in plan.ties:
            if not are_equal(wrap(version[first]), wrap(version[name])):
                raise ValueError(
                    f"the model ties {name!r} to {first!r}, but they differ in {_describe(version)}; untie them"
                )
        return plan


class _Watch:
    """Tells whether some dicts still have the same values, and some tensors the same memory."""

    def __init__(self, tables: list[dict[str, Any]], tensors: Collection[torch.Tensor]) -> None:
        self._tables, self._tensors = tables, list(tensors)
        self._members, self._addresses = self._list_members(), self._list_addresses()

    def is_unchanged(self) -> bool:
        members = self._list_members()
        is_same = len(members) == len(self._members) and all(map(is_, members, self._members))
        return is_same and self._list_addresses() == self._addresses

    def _list_members(self) -> list[object]:
        return list(chain.from_iterable(map(dict.values, self._tables)))

    def _list_addresses(self) -> list[int]:
        return list(map(torch.Tensor.data_ptr, self._tensors))


def _state_of(model: Any) -> tuple[_Tensors, _Watch | None]:
    """With what tells that it is still the state, if anything can."""
    is_module = isinstance(model, torch.nn.Module)
    given = model.state_dict(keep_vars=True) if is_module else model
    state = {name: plain(name, value) for name, value in given.items() if isinstance(value, torch.Tensor)}
    if is_module:
        own = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
        tables = [
            table for it in model.modules() for table in (it._parameters, it._buffers, it._modules) if table
        ]
    else:
        own, tables = {id(value): value for value in model.values()}, [model]
    made = {name: tensor for name, tensor in state.items() if id(tensor) not in own}
    if not state:
        raise ValueError(
            "the model has no tensor to fill; a frozen or exported one keeps its weights elsewhere"
        )
    if made and is_module:
        _check_are_views(made, own.values())
    can_be_watched = not made and all(isinstance(table, dict) for table in tables)
    return state, _Watch(tables, state.values()) if can_be_watched else None


def _check_are_views(made: _Tensors, own: Collection[torch.Tensor]) -> None:
    storages = {plain("a tensor of the model", tensor).untyped_storage().data_ptr() for tensor in own}
    for name, tensor in made.items():
        if tensor.numel() and tensor.untyped_storage().data_ptr() not in storages:
            raise ValueError(
                f"the model's state dict makes {name!r} anew, so a copy into that would be lost; give follow a "
                "mapping of the tensors that the model computes with"
            )


def _named_in(version: TensorSet, tensors: _Tensors, strict: bool) -> _Tensors:
    names = set(version)
    targets = {name: tensor for name, tensor in tensors.items() if name in names}
    # A tied tensor needs only one of its names.
    filled = {identity(tensor) for tensor in targets.values()}
    missing = [name for name, tensor in tensors.items() if identity(tensor) not in filled]
    surplus = sorted(names.difference(tensors))
    if (missing or surplus) and (strict or not targets):
        faults = [f"it lacks {_some(missing)}"] if missing else []
        faults += [f"the model lacks {_some(surplus)}"] if surplus else []
        remedy = "pass strict=False to take the rest" if targets else "look for a prefix on one side"
        raise ValueError(f"{_describe(version)} does not fit the model: {', and '.join(faults)}; {remedy}")
    return targets


def _without_ties(targets: _Tensors) -> Plan:
    plan, firsts = Plan({}, [], []), dict[object, str]()
    for name, tensor in targets.items():
        first = firsts.setdefault(identity(tensor), name)
        if first != name and tensor.numel():
            plan.ties.append((name, first))
        else:
            plan.tensors[name] = tensor
    plan.lazy.extend(name for name, tensor in plan.tensors.items() if tensor.is_conj() or tensor.is_neg())
    return plan


def are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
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
