"""Work queues."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from hipshare import _native
from hipshare._awaiting import Closing, Line, poll
from hipshare._native import Item

if TYPE_CHECKING:
    from typing_extensions import Self


class Depth(NamedTuple):
    """How many items a queue has."""

    waiting: int
    in_progress: int
    set_aside: int


class Queue(_native.Queue, Closing):
    """A bounded queue of work, found by name, in which any process may put items and take them.

    Each item goes to one worker. If that dies before it marks the item done, another gets it, until it has had
    `max_attempts`. A setting that is stated holds for all the queue's processes; a new queue has room for 64
    items, and gives each 3 attempts. Iterating over it ends when this object is closed.
    """

    def depth(self) -> Depth:
        return Depth(*self._depth())

    @cached_property
    def _producers(self) -> Line:
        return Line("a worker to finish an item of a full queue", is_strict=True)

    @cached_property
    def _workers(self) -> Line:
        return Line("an item", is_strict=False)

    async def put_async(self, message: Any, *, timeout: float | None = None) -> int:
        """`put` for asyncio. If it is cancelled, nothing has been put."""
        return await self._producers.wait(partial(self._try_put, _native.Outgoing(message)), timeout)

    async def get_async(self, *, timeout: float | None = None) -> Item:
        """`get` for asyncio. If it is cancelled, no item has been taken."""
        return await self._workers.wait(self._try_get, timeout)

    async def join_async(self, *, timeout: float | None = None) -> None:
        await poll(partial(self.join, timeout=0), timeout, "workers to finish a queue's items")

    def __aiter__(self) -> "Self":
        return self

    async def __anext__(self) -> Item:
        try:
            return await self.get_async()
        except EOFError:
            raise StopAsyncIteration from None

    def __reduce__(self) -> tuple[type["Queue"], tuple[str]]:
        return Queue, (self.name,)

    def __repr__(self) -> str:
        return f"<hipshare.Queue {self.name!r}>"
