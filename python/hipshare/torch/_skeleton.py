"""A model as a pickle that has everything but its storages' bytes, and the way back from that.

Pickles name the functions here, so a change to those needs a new format in `_shared`.
"""

import io
import pickle
import sys
import threading
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

import torch
from torch.nn.utils import parametrize
from torch.utils.hooks import RemovableHandle

from hipshare import _native


class Skeleton(NamedTuple):
    """Plain values, for a set's metadata."""

    pickled: bytes
    # The folder and the version of each package that it names.
    packages: dict[str, tuple[str | None, str | None]]
    # The number of the next hook, which must not be that of one in the model.
    next_hook: int


def put_together(skeleton: Skeleton, storages: list[torch.UntypedStorage]) -> torch.nn.Module:
    RemovableHandle.next_id = max(RemovableHandle.next_id, skeleton.next_hook)
    return _Unpickler(skeleton, storages).load()


def version_of(package: str) -> str | None:
    version = getattr(sys.modules.get(package), "__version__", None)
    return str(version) if isinstance(version, str) else None


def new_tensor(kind: type, dtype: torch.dtype, place: tuple[Any, ...], requires_grad: bool) -> torch.Tensor:
    data = torch.empty(0, dtype=dtype, device=place[0].device).set_(*place)
    return torch.Tensor._make_subclass(kind, data, requires_grad)


def set_state(tensor: torch.Tensor, state: tuple[Any, Any, Any]) -> None:
    attributes, before_gradient, after_gradient = state
    if type(tensor).__setstate__ is torch.Tensor.__setstate__:
        torch._utils._set_obj_state(tensor, attributes)
    elif attributes:
        tensor.__setstate__(attributes)
    if tensor.requires_grad:
        for hook in (before_gradient or {}).values():
            tensor.register_hook(hook)
        for hook in (after_gradient or {}).values():
            tensor.register_post_accumulate_grad_hook(hook)


def new_function(code: CodeType, namespace: dict[str, Any]) -> FunctionType:
    return FunctionType(code, namespace, closure=tuple(CellType() for _ in code.co_freevars))


def set_function(function: FunctionType, state: tuple[dict[str, Any], dict[int, Any]]) -> None:
    attributes, cells = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for place, cell in enumerate(function.__closure__ or ()):
        if place in cells:
            cell.cell_contents = cells[place]


def set_parametrized(module: torch.nn.Module, state: tuple[Any, list[str]]) -> None:
    module.__setstate__(state[0])
    parametrize._inject_new_class(module)
    for name in state[1]:
        parametrize._inject_property(module, name)


def new_lock(is_reentrant: bool) -> object:
    make: Callable[[], object] = threading.RLock if is_reentrant else threading.Lock
    return make()


class _Unpickler(pickle.Unpickler):
    def __init__(self, skeleton: Skeleton, storages: list[torch.UntypedStorage]) -> None:
        super().__init__(io.BytesIO(skeleton.pickled))
        self._packages, self._storages = skeleton.packages, storages

    def persistent_load(self, identity: str | tuple[int, torch.dtype | None]) -> Any:
        """A module's globals, or a storage."""
        if isinstance(identity, str):
            return self.find_class(identity, "__dict__")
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
        if version not in (None, version_of(package)):
            raise _native.Error(
                f"the shared model was built with {package} {version}, and this process has {version_of(package)}; "
                "put the version in the key, or release the model and end its users"
            )
        return found
