"""From a model to its skeleton and its storages."""

import copyreg
import io
import pickle
import sys
import threading
from functools import reduce
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import torch
from torch.nn.utils import parametrize
from torch.utils.hooks import RemovableHandle

from hipshare._torch_arrays import is_wrapper
from hipshare.torch._skeleton import Skeleton, new_lock, new_tensor, set_parametrized, set_state, version_of
from hipshare.torch._spans import Spans, span_of, span_of_storage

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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, parameters: Spans, skips_modules: bool = False) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._parameters, self._skips_modules = parameters, skips_modules
        self._numbers: dict[int, int] = {}
        self.storages: list[torch.UntypedStorage] = []
        self.packages: dict[str, tuple[str | None, str | None]] = {}

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def persistent_id(self, value: Any) -> object:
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
        return super().reducer_override(value)

    def _reduce_tensor(self, tensor: torch.Tensor) -> Any:
        """PyTorch's own way turns a subclass of `Parameter` into a plain one."""
        usual = (torch.Tensor.__reduce_ex__, torch.nn.Parameter.__reduce_ex__)
        if type(tensor).__reduce_ex__ not in usual or not _is_dense(tensor):
            return NotImplemented
        data = tensor.detach().resolve_conj().resolve_neg()
        is_beside_parameters = self._parameters.overlap(span_of_storage(data.untyped_storage()))
        if is_beside_parameters and not self._parameters.overlap(span_of(data)):
            data = data.clone()
        place = data.untyped_storage(), data.storage_offset(), tuple(data.shape), data.stride()
        state = torch._utils._get_obj_state(tensor) or None
        return (
            new_tensor,
            (type(tensor), data.dtype, place, tensor.requires_grad),
            state,
            None,
            None,
            set_state,
        )

    def _note_package(self, name: str) -> None:
        if name not in self.packages and name not in ("__main__", "__mp_main__", *sys.stdlib_module_names):
            module = sys.modules.get(name)
            home = next(iter(getattr(module, "__path__", [])), getattr(module, "__file__", None))
            self.packages[name] = home and str(Path(home).absolute().parent), version_of(name)


def _is_found_by_name(value: Any) -> bool:
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    return (
        reduce(lambda home, part: getattr(home, part, None), value.__qualname__.split("."), module) is value
    )
