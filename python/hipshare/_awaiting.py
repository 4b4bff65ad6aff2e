"""Waits for asyncio, with no thread.

A call is tried without waiting, and takes effect only in the step in which it returns. So one that is cancelled
has not happened. asyncio is imported where it is used, since that takes longer than all of this package.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from hipshare import _native

if TYPE_CHECKING:
    import asyncio

    from typing_extensions import Self

T = TypeVar("T")

# The least seconds that a process is given when it has to be asked something.
_ANSWER_PATIENCE = 1.0
# The seconds between two looks for something that has no descriptor.
_PAUSE = 0.01


class Closing:
    """Gives a class that has `close` an `async with`."""

    if TYPE_CHECKING:

        def close(self) -> None: ...

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *details: object) -> None:
        self.close()


class _Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout is {timeout}; give 0 or more seconds, or None")
        self._began = time.monotonic()
        self._timeout = float("inf") if timeout is None else timeout

    def left(self, at_least: float = 0) -> float:
        return self._began + max(self._timeout, at_least) - time.monotonic()

    def error(self, awaited: str) -> TimeoutError:
        return TimeoutError(f"timed out after {self._timeout} s waiting for {awaited}")


class Line:
    """The tasks that wait for the same thing. In each event loop they are served in the order in which they came."""

    def __init__(self, awaited: str, *, is_strict: bool) -> None:
        """Unless it `is_strict`, a task whose time is up makes one attempt out of turn."""
        self._awaited, self._is_strict = awaited, is_strict
        self._waiting: dict[asyncio.AbstractEventLoop, deque[asyncio.Event]] = {}

    async def wait(self, attempt: Callable[[], tuple[T | None, int, bool]], timeout: float | None) -> T:
        """`attempt` gives its result, or else a descriptor to wait for and whether a message's work is why."""
        import asyncio

        deadline, loop, alarm = _Deadline(timeout), asyncio.get_running_loop(), asyncio.Event()
        line = self._waiting.setdefault(loop, deque())
        line.append(alarm)
        try:
            # A call that never has to wait must not starve the other tasks.
            await asyncio.sleep(0)
            while True:
                may_try = line[0] is alarm or not self._is_strict and deadline.left() <= 0
                result, descriptor, is_for_work = attempt() if may_try else (None, None, False)
                if result is not None:
                    return result
                left = deadline.left(_native.WORK_PATIENCE if is_for_work else 0)
                if left <= 0:
                    raise deadline.error("the work on a message's tensors" if is_for_work else self._awaited)
                await _sleep(loop, alarm, descriptor, left)
        finally:
            was_first = line[0] is alarm
            line.remove(alarm)
            if not line:
                del self._waiting[loop]
            elif was_first:
                line[0].set()


async def _sleep(
    loop: "asyncio.AbstractEventLoop", alarm: "asyncio.Event", descriptor: int | None, seconds: float
) -> None:
    """Until the alarm is set, the descriptor is readable, or the time has passed."""
    alarm.clear()
    if descriptor is not None:
        loop.add_reader(descriptor, alarm.set)
    timer = loop.call_later(seconds, alarm.set) if seconds < float("inf") else None
    try:
        await alarm.wait()
    finally:
        if timer is not None:
            timer.cancel()
        if descriptor is not None:
            loop.remove_reader(descriptor)


async def poll(attempt: Callable[[], T], timeout: float | None, awaited: str) -> T:
    """Repeats a call whose timeout is zero."""
    import asyncio

    deadline = _Deadline(timeout)
    await asyncio.sleep(0)
    while True:
        began = time.monotonic()
        try:
            return _native.impatiently(attempt)
        except _native.NotFoundError:
            if (left := deadline.left()) <= 0:
                raise
        except TimeoutError:
            # One that returns at once has asked nobody.
            is_unanswered = time.monotonic() - began > _PAUSE
            if (left := deadline.left(_ANSWER_PATIENCE if is_unanswered else 0)) <= 0:
                raise deadline.error(awaited) from None
        # A stopped process holds each attempt up, and gets no more than a tenth of the loop's time for that.
        await asyncio.sleep(min(left, max(_PAUSE, 10 * (time.monotonic() - began))))
