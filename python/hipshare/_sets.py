"""Named, read-only, versioned sets of tensors."""

from collections.abc import Iterator, Mapping
from functools import partial
from types import EllipsisType
from typing import Any, NoReturn

from hipshare import _native, _versions
from hipshare._arrays import device_number
from hipshare._awaiting import poll
from hipshare._native import Tensor

# How long `publish` waits by default for a name whose holders are all stopped.
PATIENCE = 10.0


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

    @property
    def metadata(self) -> Any:
        """A copy of the `dict` that it was published with."""
        return self._set.metadata()

    def is_latest(self) -> bool:
        """False once a newer version has been published. `attach` gives the newest that anyone still holds."""
        return self._set.is_latest()

    def wait_for_newer(self, *, timeout: float | None = None) -> "TensorSet":
        """Waits until some process holds a newer version, and gives the newest."""
        return TensorSet(self._set.wait_for_newer(timeout))

    async def wait_for_newer_async(self, *, timeout: float | None = None) -> "TensorSet":
        return await poll(
            partial(self.wait_for_newer, timeout=0), timeout, f"a newer version of {self.name!r}"
        )

    def wait_for_followers(self, count: int = 0, *, timeout: float | None = None) -> int:
        """Waits until every living follower has this version or a newer one, and at least `count` processes follow.

        Returns how many do.
        """
        return self._set.wait_for_followers(count, timeout)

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
    tensors: _versions.Arrays,
    *,
    metadata: Mapping[str, Any] | None = None,
    dtype: object = None,
    copy: bool | None = None,
    device: object = None,
    timeout: float | None | EllipsisType = ...,
) -> TensorSet:
    """Publishes the next version of `name`. Keep the result: a set ends with its last holder.

    `tensors` is a mapping, or pairs of a name and an array. An iterator's arrays are each copied before the next
    is asked for. `dtype` is the type to which floating-point ones are cast. `metadata` holds numbers, strings,
    bytes, None, and lists and dicts of those.

    The version is a snapshot, which **costs one copy**. With `copy=False` it is the arrays' own memory, which
    must be hipshare's, and must not be written afterwards. Tied weights stay tied. By default it waits for the
    work on the arrays, and ten seconds for a name whose other holders are all stopped.
    """
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata is a {type(metadata).__name__}; give a dict, such as {{'step': 1}}")
    checked = _native.Metadata(dict(metadata or {}))
    for_work, for_holders = (None, PATIENCE) if isinstance(timeout, EllipsisType) else (timeout, timeout)
    gather = _versions.in_place if copy is False else _versions.snapshot
    gathered, unfinished = gather(tensors, dtype, device_number(device), for_work)
    return TensorSet(_native.publish(name, list(gathered.items()), unfinished, checked, for_holders))


def attach(name: str, *, timeout: float | None = 0) -> TensorSet:
    """The newest version of `name`. Waits `timeout` seconds for it to appear, then raises NotFoundError."""
    return TensorSet(_native.attach(name, timeout))


async def attach_async(name: str, *, timeout: float | None = 0) -> TensorSet:
    """`attach` for asyncio."""
    return await poll(
        partial(attach, name), timeout, f"an answer from a holder of {name!r}, which may be stopped"
    )


def release(name: str, *, timeout: float | None = PATIENCE) -> int:
    """Ends the processes that keep the model `name`, or that run `hipshare serve` for it. Returns how many.

    Those who use it hold it for as long as they do.
    """
    return _native.release(name, timeout)
