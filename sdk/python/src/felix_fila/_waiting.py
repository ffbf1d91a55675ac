"""Waits for a native call, in an event loop or by blocking the thread.

Either way the wait is Python's own, on a descriptor, so signals and cancelling work as ever.
"""

from __future__ import annotations

import asyncio
import os
import select
from datetime import timedelta
from time import monotonic
from typing import TypeVar
from weakref import WeakKeyDictionary

from ._native import Call, Wakeups

T = TypeVar("T")

# For how many seconds calls that are ready at once may keep an event loop from its other tasks.
TURN = 0.002


class Waiters:
    """The calls that one event loop waits for."""

    def __init__(self) -> None:
        self.wakeups = Wakeups()
        self.futures: dict[int, asyncio.Future[None]] = {}
        self.turn_ends = 0.0

    def wake(self) -> None:
        for token in self.wakeups.take():
            self.wake_one(token)
        self.turn_ends = monotonic() + TURN

    def wake_one(self, token: int) -> None:
        if (future := self.futures.get(token)) and not future.done():
            future.set_result(None)

    async def sleep(self, loop: asyncio.AbstractEventLoop, token: int, limit: float | None) -> None:
        woken = self.futures[token] = loop.create_future()
        timer = None if limit is None else loop.call_later(limit, self.wake_one, token)
        try:
            await woken
        finally:
            del self.futures[token]
            if timer:
                timer.cancel()

    async def end_turn(self) -> None:
        await asyncio.sleep(0)
        self.turn_ends = monotonic() + TURN


_waiters: WeakKeyDictionary[asyncio.AbstractEventLoop, Waiters] = WeakKeyDictionary()
# By process, because a forked child must not read its parent's.
_idle: dict[int, list[Wakeups]] = {}


async def wait(call: Call[T], timeout: float | None = None, *, reads: bool = False) -> T:
    """The call's result, or `TimeoutError`.

    One that `reads` a stream takes nothing from it if it is cancelled.
    """
    loop = asyncio.get_running_loop()
    if not (waiters := _waiters.get(loop)):
        waiters = _waiters[loop] = Waiters()
        loop.add_reader(waiters.wakeups.fileno(), waiters.wake)
    deadline = None if timeout is None else monotonic() + timeout
    try:
        # A read lets others run first. Any other call does so last, and keeps its place in line.
        if reads and monotonic() > waiters.turn_ends:
            await waiters.end_turn()
        while not call.poll(waiters.wakeups):
            await waiters.sleep(loop, call.token, _left(deadline))
            reads = True
        if not reads and monotonic() > waiters.turn_ends:
            await waiters.end_turn()
    except BaseException:
        call.cancel()
        raise
    return call.result()


def block(call: Call[T], timeout: float | None = None) -> T:
    """The call's result, or `TimeoutError`."""
    deadline = None if timeout is None else monotonic() + timeout
    idle = _idle.setdefault(os.getpid(), [])
    try:
        wakeups = idle.pop()
    except IndexError:
        wakeups = Wakeups()
    try:
        while not call.poll(wakeups):
            poller = select.poll()
            poller.register(wakeups.fileno(), select.POLLIN)
            left = _left(deadline)
            poller.poll(left and left * 1000)
            wakeups.take()
    except BaseException:
        call.cancel()
        raise
    finally:
        idle.append(wakeups)
    return call.result()


def seconds(span: float | timedelta | None) -> float | None:
    return span.total_seconds() if isinstance(span, timedelta) else span


def _left(deadline: float | None) -> float | None:
    if deadline is None:
        return None
    if not (left := deadline - monotonic()) > 0:
        raise TimeoutError
    # `poll` takes its milliseconds in 32 bits.
    return min(left, 3600)
