"""One copy of a model's parameters, for all the processes that ask for it."""

import os
import threading
import warnings
import weakref
import zlib
from collections.abc import Callable
from enum import Enum
from itertools import chain
from numbers import Integral
from typing import Any, TypeVar, cast

import torch

from hipshare import _keeper, _native
from hipshare._arrays import device_number, device_type
from hipshare._sets import PATIENCE, TensorSet
from hipshare._torch_arrays import is_sharded
from hipshare.torch._skeleton import Skeleton, put_together
from hipshare.torch._storages import Place, move_in, take_out

_Module = TypeVar("_Module", bound=torch.nn.Module)

# Of the metadata. A kept model may outlive the release that built it.
_FORMAT = 1
# The bytes that are not worth sharing.
_LITTLE = 16 << 20
# Each set that is being built here, with its builder's process and thread.
_building: set[tuple[str, int, int]] = set()


def shared_model(
    name: str,
    build: Callable[[], _Module],
    *,
    key: object = None,
    keep: bool = False,
    device: int | str | torch.device | None = None,
    timeout: float | None = None,
) -> _Module:
    """The model that `build` returns, with parameters that all its users share and none can write.

    Only one of the processes that ask for a name, `key` and device runs `build`. The rest wait for it, at most
    `timeout` seconds, and one takes over if it fails or dies. The model lasts while any process has it, or with
    `keep` until `hipshare release NAME`. `device` is the GPU that `build` uses, by default PyTorch's current one.
    """
    if not isinstance(name, str):
        raise TypeError(f"the name is a {type(name).__name__}; give a string")
    if isinstance(build, torch.nn.Module) or not callable(build):
        raise TypeError(f"build is a {type(build).__name__}; give a function that returns the model")
    device = device_number(device)
    if device is None:
        device = torch.cuda.current_device() if device_type() == "cuda" else 0
    place = f"{_native.backend()} {zlib.crc32(_native.device_uuid(device)):08x}"
    slot = f"{name} (model on {place})"
    full_name = f"{name} (model, key {_text_of(key)}, on {place})"

    builder = full_name, os.getpid(), threading.get_ident()
    if builder in _building:
        raise ValueError(f"the build of {name!r} asks for {name!r} itself; give the inner model another name")
    claimed = _native.claim(full_name, timeout)
    if isinstance(claimed, _native.Turn):
        with claimed:
            if keep:
                # A stale model may be taking the room.
                _native.release(slot, PATIENCE)
            try:
                _building.add(builder)
                claimed = _publish(full_name, build, device)
            finally:
                _building.discard(builder)
    model = _open(TensorSet(claimed))
    if keep:
        _keeper.keep(full_name, slot, name, timeout)
    return cast(_Module, model)


def _text_of(key: object) -> str:
    """The same in every process, and another for every other key. Most objects' `repr` is neither."""
    if key is None or isinstance(key, str | bytes | int | float | Enum | torch.dtype | torch.device):
        return repr(key)
    if isinstance(key, Integral):
        return repr(int(key))
    if isinstance(key, os.PathLike):
        return f"path {os.path.abspath(key)!r}"
    if isinstance(key, tuple | list):
        return f"({', '.join(map(_text_of, key))})"
    if isinstance(key, dict):
        return (
            "{" + ", ".join(sorted(f"{_text_of(name)}: {_text_of(part)}" for name, part in key.items())) + "}"
        )
    raise TypeError(
        f"the key has a {type(key).__name__}; use strings, numbers, dtypes and paths, or tuples and dicts of them"
    )


def _publish(name: str, build: Callable[[], Any], device: int) -> _native.Set:
    # Only a builder needs cloudpickle.
    from hipshare.torch._take_apart import take_apart

    model = build()
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"build returned a {type(model).__name__}; return one torch.nn.Module")
    _check_devices(model, device)
    rank = _rank() if any(map(is_sharded, chain(model.parameters(), model.buffers()))) else None
    skeleton, listed, parameters = take_apart(model)
    storages = dict(enumerate(listed))
    del model, listed
    for gpu in {storage.device for storage in storages.values() if storage.device.type == "cuda"}:
        # `build` may have used any stream.
        torch.cuda.synchronize(gpu)
    tensors, places = move_in(storages, parameters, device)
    _warn_if_mostly_private(places)
    metadata = _native.Metadata({"format": _FORMAT, "skeleton": skeleton, "places": places, "rank": rank})
    return _native.publish(name, tensors, None, metadata, PATIENCE)


def _rank() -> int | None:
    is_in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    return int(torch.distributed.get_rank()) if is_in_group else None


def _check_devices(model: torch.nn.Module, device: int) -> None:
    used = {parameter.device for parameter in model.parameters()}
    wanted = torch.device("cuda", device) if device_type() == "cuda" else torch.device("cpu")
    if used and wanted not in used:
        raise ValueError(
            f"build left the parameters on {', '.join(sorted(map(str, used)))}, and they would be shared on {wanted}; "
            "move the model there in build, or choose with device= and HIPSHARE_BACKEND"
        )


def _warn_if_mostly_private(places: list[Place]) -> None:
    shared, private = (
        sum(it.end - it.start for it in places if it.is_shared is kind) for kind in (True, False)
    )
    if private > max(shared, _LITTLE):
        warnings.warn(
            f"only {shared >> 20} MiB of this model are parameters, which are shared, and each process will have its own "
            f"copy of {private >> 20} MiB; if its weights are buffers, have build make them parameters",
            stacklevel=4,
        )


def _open(version: TensorSet) -> torch.nn.Module:
    metadata = version.metadata
    if metadata.get("format") != _FORMAT:
        raise _native.Error(
            f"another release of hipshare built {version.name!r}; release it, and end its users"
        )
    if metadata["rank"] not in (None, _rank()):
        raise ValueError(
            f"{version.name!r} is the shard of rank {metadata['rank']}, which this process is not; put the rank in the key"
        )
    storages = take_out(version, [Place(*place) for place in metadata["places"]])
    model = put_together(Skeleton(*metadata["skeleton"]), storages)
    # Its parameters hold the set too, but it may have none.
    weakref.finalize(model, lambda held: None, version).atexit = False
    return model
