"""Settling a message by hand, for programs that do not use a worker."""

from __future__ import annotations

from . import _native
from ._payloads import encode_result
from .messages import Message
from .modes import Handle, Mode, operation
from .options import Payload, Span


class Lease(Handle[Mode]):
    """The right to settle one delivery. Nothing renews it, and running out fails the attempt."""

    def __init__(self, mode: type[Mode], lease: _native.Lease) -> None:
        self._mode = mode
        self._lease = lease

    @property
    def token(self) -> str:
        """What another client needs to `settle` it."""
        return self._lease.token()

    @operation
    async def ack(self, result: Payload = None, *, cost: int | None = None) -> None:
        """The work is done. `cost` is what it really cost, for the queue's cost throttles."""
        await self._wait(self._lease.ack(None if result is None else encode_result(result), cost))

    @operation
    async def nack(self, error: object = None, *, delay: Span | None = None) -> None:
        """The attempt failed. The next is after `delay`, or else the queue's backoff."""
        await self._wait(self._lease.nack(None if error is None else str(error), delay))

    @operation
    async def release(self) -> None:
        """The work was never started: returns the message at no attempt's cost."""
        await self._wait(self._lease.release())

    @operation
    async def dead_letter(self, error: object) -> None:
        """No retry can succeed."""
        await self._wait(self._lease.dead_letter(str(error)))

    @operation
    async def hold(self, time: Span, *, throttle: str | None = None) -> None:
        """As `release`, and holds back its key, or its bucket of `throttle`, for up to an hour."""
        await self._wait(self._lease.hold(time, throttle))

    @operation
    async def extend(self, length: Span, *, progress: float | None = None) -> None:
        """Makes the lease end `length` from now. `progress` is from 0 to 1."""
        await self._wait(self._lease.extend(length, progress))


class Delivery(Message, Lease[Mode]):
    """A message with its lease."""
