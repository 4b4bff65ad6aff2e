"""From a model to its skeleton and its storages."""

import copyreg
import io
import pickle
import sys
import threading
from contextlib import suppress
from functools import reduce
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import torch
from torch.nn.utils import parametrize
from torch.utils.hooks import RemovableHandle

from hipshare._torch_arrays import is_wrapper
from hipshare.torch._skeleton import (
    Skeleton,
    new_function,
    new_lock,
    new_tensor,
    set_function,
    set_parametrized,
    set_state,
    version_of,
)
from hipshare.torch._spans import Spans, span_of, span_of_storage

_LARGEST_ELEMENT = 16
_FUNCTION_ATTRIBUTES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__defaults__",
    "__kwdefaults__",
    "__dict__",
)
_ALWAYS_THERE = {"__main__", "__mp_main__", *sys.stdlib_module_names}
_LOCKS = {type(threading.Lock()): False, type(threading.RLock()): True}


def take_apart(model: torch.nn.Module) -> tuple[Skeleton, list[torch.UntypedStorage], Spans]:
    """The model's skeleton, the storages that it numbers, and the bytes of those that are its parameters."""
    with torch._C.DisableTorchFunctionSubclass():
        try:
            parameters = _parameter_spans(model)
            pickler = _Pickler(parameters)
            pickled = pickler.dumps(model)
        except (pickle.PicklingError, TypeError, RuntimeError, AttributeError, ValueError) as cause:
            raise TypeError(
                f"cannot share the model, since {_culprit(model)} cannot be pickled ({cause}); leave that out of "
                "build, and add it to what shared_model returns"
            ) from cause
    return Skeleton(pickled, pickler.packages, RemovableHandle.next_id), pickler.storages, parameters


def _parameter_spans(model: torch.nn.Module) -> Spans:
    # These write their own weights, in every forward pass.
    clipped = {
        id(it.weight) for it in model.modules() if getattr(it, "max_norm", None) and hasattr(it, "weight")
    }
    parameters = [parameter for parameter in model.parameters() if id(parameter) not in clipped]
    # A quantised or sparse one is made of other tensors, which pickling finds.
    parts = _Pickler(Spans([]))
    parts.dumps([parameter for parameter in parameters if not _is_dense(parameter)])
    spans = [span_of(parameter) for parameter in parameters if _is_dense(parameter)]
    return Spans(spans + [span_of_storage(storage) for storage in parts.storages])


def _is_dense(tensor: torch.Tensor) -> bool:
    if tensor.layout is not torch.strided or torch.nn.parameter.is_lazy(tensor):
        return False
    return not (tensor.is_meta or tensor.is_quantized or tensor.is_nested or is_wrapper(tensor))


def _culprit(model: torch.nn.Module) -> str:
    for path, module in model.named_modules(prefix="model"):
        for name, value in vars(module).items():
            try:
                _Pickler(Spans([]), skips_modules=True).dumps(value)
            except Exception:  # noqa: BLE001 (an object's own code may raise anything)
                return f"{path}.{name}"
    return "a module of it"


class _Globals(NamedTuple):
    module: str


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, parameters: Spans, skips_modules: bool = False) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._parameters, self._skips_modules = parameters, skips_modules
        self._numbers: dict[int, int] = {}
        self._gaps: dict[tuple[int, int, int], torch.UntypedStorage] = {}
        self.storages: list[torch.UntypedStorage] = []
        self.packages: dict[str, tuple[str | None, str | None]] = {}

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, _Globals):
            return value.module
        if isinstance(value, torch.TypedStorage):
            return self._number(value._untyped_storage), value.dtype
        if isinstance(value, torch.UntypedStorage):
            return self._number(value), None
        return 0 if self._skips_modules and isinstance(value, torch.nn.Module) else None

    def _number(self, storage: torch.UntypedStorage) -> int:
        number = self._numbers.setdefault(storage._cdata, len(self.storages))
        if number == len(self.storages):
            self.storages.append(storage)
        return number

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._reduce_tensor(value)
        if isinstance(value, torch.nn.Module) and parametrize.is_parametrized(value):
            # Its class was made for it alone, and refuses pickling.
            plain_type = parametrize.type_before_parametrizations(value)
            state = plain_type.__getstate__(value), list(value.parametrizations)
            return copyreg._reconstructor, (plain_type, object, None), state, None, None, set_parametrized  # type: ignore[attr-defined]
        if type(value) in _LOCKS:
            return new_lock, (_LOCKS[type(value)],)
        if isinstance(value, type | FunctionType) and _is_found_by_name(value):
            # cloudpickle would copy what the main script defines, and the model would be no instance of that.
            self._note_package(value.__module__.partition(".")[0])
            return NotImplemented
        if isinstance(value, FunctionType):
            home = sys.modules.get(value.__globals__.get("__name__", ""))
            if home is not None and vars(home) is value.__globals__:
                return self._reduce_function(value, home)
        return super().reducer_override(value)

    def _reduce_tensor(self, tensor: torch.Tensor) -> Any:
        """PyTorch's own way turns a subclass of `Parameter` into a plain one."""
        usual = (torch.Tensor.__reduce_ex__, torch.nn.Parameter.__reduce_ex__)
        if type(tensor).__reduce_ex__ not in usual or not _is_dense(tensor):
            return NotImplemented
        data = tensor.detach().resolve_conj().resolve_neg()
        storage, offset = data.untyped_storage(), data.storage_offset()
        if (
            self._parameters.overlap(span_of_storage(storage))
            and data.numel()
            and not self._parameters.overlap(span_of(data))
        ):
            storage, skipped = self._between_parameters(storage, span_of(data))
            offset -= skipped // data.element_size()
        arguments = (
            type(tensor),
            data.dtype,
            (storage, offset, tuple(data.shape), data.stride()),
            tensor.requires_grad,
        )
        state = (
            torch._utils._get_obj_state(tensor),
            tensor._backward_hooks,
            tensor._post_accumulate_grad_hooks,
        )
        return new_tensor, arguments, state if any(state) else None, None, None, set_state

    def _between_parameters(self, storage: torch.UntypedStorage, span: tuple[int, int]) -> tuple[Any, int]:
        """A copy of the part of a storage that has this span and no parameter, and the bytes before that part."""
        start, end = (max(place - storage.data_ptr(), 0) for place in self._parameters.gap_around(span))
        start -= start % _LARGEST_ELEMENT
        if (storage._cdata, start, end) not in self._gaps:
            self._gaps[storage._cdata, start, end] = storage[start:end].clone()
        return self._gaps[storage._cdata, start, end], start

    def _reduce_function(self, function: FunctionType, home: ModuleType) -> Any:
        """cloudpickle would give it copies of the globals that it uses."""
        self._note_package(home.__name__.partition(".")[0])
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
        cells = {}
        for place, cell in enumerate(function.__closure__ or ()):
            # One that has not been assigned stays empty.
            with suppress(ValueError):
                cells[place] = cell.cell_contents
        return (
            new_function,
            (function.__code__, _Globals(home.__name__)),
            (attributes, cells),
            None,
            None,
            set_function,
        )

    def _note_package(self, name: str) -> None:
        if name not in self.packages and name not in _ALWAYS_THERE:
            module = sys.modules.get(name)
            home = next(iter(getattr(module, "__path__", [])), getattr(module, "__file__", None))
            self.packages[name] = home and str(Path(home).absolute().parent), version_of(name)


def _is_found_by_name(value: Any) -> bool:
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    return (
        reduce(lambda home, part: getattr(home, part, None), value.__qualname__.split("."), module) is value
    )
