"""Settling a message by hand, for programs that do not use a worker."""

from __future__ import annotations

from collections.abc import Callable

from . import _native
from ._payloads import encode_result
from .messages import Message
from .modes import Handle, Mode, operation
from .options import Payload, Span


class Lease(Handle[Mode]):
    """The right to settle one delivery. Nothing renews it, and running out fails the attempt."""

    def __init__(self, mode: type[Mode], fila: _native.Fila, lease: _native.Lease) -> None:
        self._lease = lease
        self._join(mode, fila)

    def _join(self, mode: type[Mode], fila: _native.Fila) -> None:
        self._mode = mode
        self._fila = fila
        self._failed = False

    async def _call(self, act: Callable[[_native.Lease], _native.Call[None]]) -> None:
        # A settlement takes the native lease with it, even if it fails.
        if self._failed:
            self._lease = await self._wait(self._fila.settle(self.token))
            self._failed = False
        call = act(self._lease)
        try:
            await self._wait(call)
        except BaseException:
            self._failed = True
            raise

    @property
    def token(self) -> str:
        """What another client needs to `settle` it."""
        return self._lease.token()

    @operation
    async def ack(self, result: Payload = None, *, cost: int | None = None) -> None:
        """The work is done. `cost` is what it really cost, for the queue's cost throttles."""
        await self._call(
            lambda lease: lease.ack(None if result is None else encode_result(result), cost)
        )

    @operation
    async def nack(self, error: object = None, *, delay: Span | None = None) -> None:
        """The attempt failed. The next is after `delay`, or else the queue's backoff."""
        await self._call(lambda lease: lease.nack(None if error is None else str(error), delay))

    @operation
    async def release(self) -> None:
        """The work was never started: returns the message at no attempt's cost."""
        await self._call(lambda lease: lease.release())

    @operation
    async def dead_letter(self, error: object) -> None:
        """No retry can succeed."""
        await self._call(lambda lease: lease.dead_letter(str(error)))

    @operation
    async def hold(self, time: Span, *, throttle: str | None = None) -> None:
        """As `release`, and holds back its key, or its bucket of `throttle`, for up to an hour."""
        await self._call(lambda lease: lease.hold(time, throttle))

    @operation
    async def extend(self, length: Span, *, progress: float | None = None) -> None:
        """Makes the lease end `length` from now. `progress` is from 0 to 1."""
        await self._call(lambda lease: lease.extend(length, progress))


class Delivery(Message, Lease[Mode]):
    """A message with its lease."""
