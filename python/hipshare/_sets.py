"""Named, read-only, versioned sets of tensors."""

from collections.abc import Iterator, Mapping
from types import EllipsisType
from typing import NoReturn

from hipshare import _native
from hipshare._arrays import Array, share_all
from hipshare._native import Tensor

# How long `publish` waits by default for a name whose holders are all stopped.
_PATIENCE = 10.0


class TensorSet(Mapping[str, Tensor]):
    """One version of a published set, as `publish` and `attach` give it.

    Others can attach to it while any process keeps it, or one of its tensors.
    """

    __slots__ = ("_set",)

    def __init__(self, native: _native.Set) -> None:
        self._set = native

    @property
    def name(self) -> str:
        return self._set.name()

    @property
    def version(self) -> int:
        return self._set.version()

    def is_latest(self) -> bool:
        """False once a newer version has been published. `attach` gives the newest that anyone still holds."""
        return self._set.is_latest()

    def __getitem__(self, name: str) -> Tensor:
        tensor = self._set.get(name) if isinstance(name, str) else None
        if tensor is None:
            raise KeyError(name)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._set.names())

    def __len__(self) -> int:
        return len(self._set)

    def __repr__(self) -> str:
        return f"<hipshare.TensorSet {self.name!r}, version {self.version}, {len(self)} tensors>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a TensorSet cannot be pickled; send its name, and call hipshare.attach there")


def publish(
    name: str,
    tensors: Mapping[str, Array],
    *,
    copy: bool | None = None,
    device: int | None = None,
    timeout: float | None | EllipsisType = ...,
) -> TensorSet:
    """Publishes the next version of `name`. Keep the result: a set ends with its last holder.

    The version is a snapshot, which **costs one copy**. With `copy=False` it is the arrays' own memory, which
    must be hipshare's, and must not be written afterwards. Tied weights stay tied. By default it waits for the
    work on the arrays, and ten seconds for a name whose other holders are all stopped.
    """
    for_work, for_holders = (None, _PATIENCE) if isinstance(timeout, EllipsisType) else (timeout, timeout)
    takes_snapshot = copy is not False
    shared = share_all(tensors.values(), takes_snapshot, device, for_work)
    if not takes_snapshot:
        _native.finish(shared, for_work)
    return TensorSet(_native.publish(name, list(zip(tensors, shared)), takes_snapshot, for_holders))


def attach(name: str, *, timeout: float | None = 0) -> TensorSet:
    """The newest version of `name`. Waits `timeout` seconds for it to appear, then raises NotFoundError."""
    return TensorSet(_native.attach(name, timeout))
