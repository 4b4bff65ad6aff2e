"""A model as a pickle that has everything but its storages' bytes."""

import copyreg
import io
import pickle
import sys
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import accumulate
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle
import torch
from torch.nn.utils import parametrize
from torch.utils.hooks import RemovableHandle

from hipshare import _native
from hipshare._torch_arrays import is_wrapper

_LOCKS = {type(threading.Lock()): False, type(threading.RLock()): True}


class Skeleton(NamedTuple):
    """Plain values, for a set's metadata."""

    pickled: bytes
    # The folder and the version of each package that it names.
    packages: dict[str, tuple[str | None, str | None]]
    # The number of the next hook, which must not be that of one in the model.
    next_hook: int


class Spans:
    """Ranges of addresses."""

    def __init__(self, spans: Iterable[tuple[int, int]]) -> None:
        ordered = sorted(span for span in spans if span[0] < span[1])
        self._starts = [start for start, _ in ordered]
        self._reaches = list(accumulate((end for _, end in ordered), max))

    def overlap(self, span: tuple[int, int]) -> bool:
        before = bisect_left(self._starts, span[1])
        return span[0] < span[1] and before > 0 and self._reaches[before - 1] > span[0]


def span_of_storage(storage: torch.UntypedStorage) -> tuple[int, int]:
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _span_of(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.data_ptr(), tensor.data_ptr() + (
        (last + 1) * tensor.element_size() if tensor.numel() else 0
    )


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


def put_together(skeleton: Skeleton, storages: list[torch.UntypedStorage]) -> torch.nn.Module:
    RemovableHandle.next_id = max(RemovableHandle.next_id, skeleton.next_hook)
    return _Unpickler(skeleton, storages).load()


def _parameter_spans(model: torch.nn.Module) -> Spans:
    # These write their own weights, in every forward pass.
    clipped = {
        id(it.weight) for it in model.modules() if getattr(it, "max_norm", None) and hasattr(it, "weight")
    }
    parameters = [parameter for parameter in model.parameters() if id(parameter) not in clipped]
    # A quantised or sparse one is made of other tensors, which pickling finds.
    parts = _Pickler(Spans([]))
    parts.dumps([parameter for parameter in parameters if not _is_dense(parameter)])
    spans = [_span_of(parameter) for parameter in parameters if _is_dense(parameter)]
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
            return copyreg._reconstructor, (plain_type, object, None), state, None, None, _set_parametrized  # type: ignore[attr-defined]
        if type(value) in _LOCKS:
            return _new_lock, (_LOCKS[type(value)],)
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
        if is_beside_parameters and not self._parameters.overlap(_span_of(data)):
            data = data.clone()
        place = data.untyped_storage(), data.storage_offset(), tuple(data.shape), data.stride()
        state = torch._utils._get_obj_state(tensor) or None
        return (
            _new_tensor,
            (type(tensor), data.dtype, place, tensor.requires_grad),
            state,
            None,
            None,
            _set_state,
        )

    def _note_package(self, name: str) -> None:
        if name not in self.packages and name not in ("__main__", "__mp_main__", *sys.stdlib_module_names):
            module = sys.modules.get(name)
            home = next(iter(getattr(module, "__path__", [])), getattr(module, "__file__", None))
            self.packages[name] = home and str(Path(home).absolute().parent), _version_of(name)


def _is_found_by_name(value: Any) -> bool:
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    return (
        reduce(lambda home, part: getattr(home, part, None), value.__qualname__.split("."), module) is value
    )


def _version_of(package: str) -> str | None:
    version = getattr(sys.modules.get(package), "__version__", None)
    return str(version) if isinstance(version, str) else None


def _new_tensor(kind: type, dtype: torch.dtype, place: tuple[Any, ...], requires_grad: bool) -> torch.Tensor:
    data = torch.empty(0, dtype=dtype, device=place[0].device).set_(*place)
    return torch.Tensor._make_subclass(kind, data, requires_grad)


def _set_state(tensor: torch.Tensor, state: Any) -> None:
    if type(tensor).__setstate__ is torch.Tensor.__setstate__:
        torch._utils._set_obj_state(tensor, state)
    else:
        tensor.__setstate__(state)


def _set_parametrized(module: torch.nn.Module, state: tuple[Any, list[str]]) -> None:
    module.__setstate__(state[0])
    parametrize._inject_new_class(module)
    for name in state[1]:
        parametrize._inject_property(module, name)


def _new_lock(is_reentrant: bool) -> object:
    make: Callable[[], object] = threading.RLock if is_reentrant else threading.Lock
    return make()


class _Unpickler(pickle.Unpickler):
    def __init__(self, skeleton: Skeleton, storages: list[torch.UntypedStorage]) -> None:
        super().__init__(io.BytesIO(skeleton.pickled))
        self._packages, self._storages = skeleton.packages, storages

    def persistent_load(self, identity: tuple[int, torch.dtype | None]) -> Any:
        number, dtype = identity
        storage = self._storages[number]
        return (
            storage
            if dtype is None
            else torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)
        )

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        folder, version = self._packages.get(package, (None, None))
        # Code from a model hub is on the search path only of the process that loaded it.
        added = (
            [folder] if folder is not None and package not in sys.modules and folder not in sys.path else []
        )
        sys.path += added
        try:
            found = super().find_class(module, name)
        except (ImportError, AttributeError) as cause:
            raise _native.Error(
                f"the shared model needs {module}.{name}, which this process lacks ({cause}); define it in a module "
                "that both it and the builder import"
            ) from cause
        finally:
            for folder in added:
                sys.path.remove(folder)
        if version not in (None, _version_of(package)):
            raise _native.Error(
                f"the shared model was built with {package} {version}, and this process has {_version_of(package)}; "
                "put the version in the key, or release the model and end its users"
            )
        return found
