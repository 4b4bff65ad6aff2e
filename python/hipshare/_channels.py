"""The two ends of a channel."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from hipshare import _native
from hipshare._awaiting import Closing, Line, poll
from hipshare._native import Frame

if TYPE_CHECKING:
    from typing_extensions import Self


class Sender(_native.Sender, Closing):
    """The sending end of a named, bounded stream of messages.

    When a subscriber is `capacity` frames behind, `when_full` says whether to "wait" or "drop_oldest".
    """

    @cached_property
    def _line(self) -> Line:
        return Line("a subscriber to take a frame from a full channel", is_strict=True)

    async def send_async(self, tensor: Any, *, timeout: float | None = None) -> int:
        """`send` for asyncio. If it is cancelled, nothing has been sent."""
        return await self._line.wait(partial(self._try_send, _native.Outgoing(tensor)), timeout)

    async def wait_for_subscribers_async(self, count: int = 1, *, timeout: float | None = None) -> None:
        await poll(partial(self.wait_for_subscribers, count, timeout=0), timeout, "subscribers")

    async def flush_async(self, *, timeout: float | None = None) -> None:
        await poll(partial(self.flush, timeout=0), timeout, "subscribers to take the last frames")


class Receiver(_native.Receiver, Closing):
    """A subscriber to a channel. It gets the frames that are sent from now on.

    It waits `timeout` seconds for the name to appear. Iterating over it ends when the sender closes. With
    `reconnect=True` it waits for the name's next sender instead, also after a death.
    """

    @classmethod
    async def subscribe_async(
        cls, name: str, *, timeout: float | None = 0, reconnect: bool = False
    ) -> "Self":
        """The constructor for asyncio."""
        awaited = f"an answer from the sender of {name!r}, which may be stopped"
        return await poll(partial(cls, name, reconnect=reconnect), timeout, awaited)

    @cached_property
    def _line(self) -> Line:
        return Line("a frame", is_strict=False)

    async def receive_async(self, *, timeout: float | None = None) -> Frame:
        """`receive` for asyncio. If it is cancelled, the frame stays for the next call."""
        return await self._line.wait(self._try_receive, timeout)

    def __aiter__(self) -> "Self":
        return self

    async def __anext__(self) -> Frame:
        try:
            return await self.receive_async()
        except EOFError:
            raise StopAsyncIteration from None
