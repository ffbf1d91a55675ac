"""What is read with `for` or `async for`: subscriptions, consumers, readers and listings."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Generator
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _native
from ._waiting import TURN, block, seconds, wait
from .errors import Invalid, TimedOut
from .leases import Delivery
from .messages import Event, Gap, Position, Record
from .modes import Async, Blocking, Handle, Mode, finish, operation
from .options import Span
from .reports import JobReport

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")
A = TypeVar("A", bound="Stream[Async, Any]")
B = TypeVar("B", bound="Stream[Blocking, Any]")


class Stream(Handle[Mode], Generic[Mode, T]):
    """Items in order. A read that is cancelled or times out loses none.

    A blocking client's is open when it is returned. An async client's opens at `await`,
    `async with` or the first read. It closes at the end of `with`, or when it is dropped.
    """

    def __init__(self, mode: type[Mode], start: Callable[[], _native.Call[Any]]) -> None:
        self._mode = mode
        self._start = start
        self._source: Any = None
        self._closed = False
        self._opening = asyncio.Lock()
        if mode is Blocking:
            self._source = block(start())

    @operation
    async def next(self, timeout: Span | None = None) -> T | None:
        """The next item, or `None` at the end. Raises `TimedOut` after `timeout`."""
        try:
            return await self._read(seconds(timeout))
        except TimeoutError:
            raise TimedOut(f"nothing came in {seconds(timeout)} s") from None

    @operation
    async def close(self) -> None:
        """Ends it, also for whoever is waiting for an item."""
        await self._close()

    async def _close(self) -> None:
        self._closed = True
        if self._source:
            await self._wait(self._source.close())

    async def _open(self, timeout: float | None = None) -> Self:
        if not self._source:
            async with self._opening:
                if not self._source and not self._closed:
                    self._source = await wait(self._start(), timeout, reads=True)
                    if self._closed:
                        await self._close()
        return self

    def _opened(self) -> Any:
        if not self._source:
            raise Invalid("it is not open yet: `await` it, or use `async with`")
        return self._source

    async def _read(self, timeout: float | None = None) -> T | None:
        if not self._source and not (await self._open(timeout))._source:
            return None
        call: _native.Call[T | None] = self._source.next()
        if self._mode is Blocking:
            return block(call, timeout)
        return await wait(call, timeout, reads=True)

    def __iter__(self: Stream[Blocking, T]) -> Stream[Blocking, T]:
        self._require(Blocking)
        return self

    def __next__(self: Stream[Blocking, T]) -> T:
        if (item := finish(self._read())) is None:
            raise StopIteration
        return item

    def __aiter__(self: Stream[Async, T]) -> Stream[Async, T]:
        self._require(Async)
        return self

    async def __anext__(self: Stream[Async, T]) -> T:
        if (item := await self._read()) is None:
            raise StopAsyncIteration
        return item

    def __await__(self: A) -> Generator[Any, None, A]:
        self._require(Async)
        return self._open().__await__()

    def __enter__(self: B) -> B:
        self._require(Blocking)
        return self

    def __exit__(self, *exception: object) -> None:
        finish(self._close())

    async def __aenter__(self: A) -> A:
        return await self

    async def __aexit__(self, *exception: object) -> None:
        await self._close()


class Subscription(Stream[Mode, Event | Gap]):
    """The events of a stream or a pattern, and a gap wherever any were dropped."""

    # Until then it takes what has arrived at once, without letting the loop's other tasks run.
    _turn_ends = 0.0

    def __next__(self: Subscription[Blocking]) -> Event | Gap:
        return self._subscription.arrived() or super().__next__()

    async def __anext__(self: Subscription[Async]) -> Event | Gap:
        item: Event | Gap | None = self._source.arrived() if monotonic() < self._turn_ends else None
        if item is None:
            item = await super().__anext__()
            self._turn_ends = monotonic() + TURN
        return item

    @property
    def _subscription(self) -> _native.Subscription:
        source: _native.Subscription = self._opened()
        return source

    def drain(self) -> None:
        """Takes no new events, and ends after those on their way. So a member leaves its group."""
        self._subscription.drain()

    @property
    def cursor(self) -> str | None:
        """For a pattern of durable streams, the place after all that it has given of them."""
        return self._subscription.cursor()

    @property
    def started_at(self) -> Position | None:
        """For one stream, the place of the first event that it got or will get."""
        place = self._subscription.started_at()
        return Position(*place) if place else None

    @property
    def dropped(self) -> int:
        """How many events this client has dropped because they went unread."""
        return self._subscription.dropped()


class Consumer(Stream[Mode, Delivery[Mode]]):
    """The deliveries of a queue. Closing it returns those not read, at no attempt's cost."""

    def __init__(
        self, mode: type[Mode], fila: _native.Fila, start: Callable[[], _native.Call[Any]]
    ) -> None:
        super().__init__(mode, start)
        self._fila = fila

    async def _read(self, timeout: float | None = None) -> Delivery[Mode] | None:
        if delivery := await super()._read(timeout):
            delivery._join(self._mode, self._fila)
        return delivery


class Reader(Stream[Mode, Record | Gap]):
    """A topic's records in order, and a gap wherever any are gone."""

    @property
    def position(self) -> int:
        """Where to start, in order to get what this has not yet given."""
        source: _native.Reader = self._opened()
        return source.position()


class JobListing(Stream[Mode, JobReport]):
    """A queue's jobs, oldest first."""

    def __init__(self, mode: type[Mode], start: Callable[[], _native.Call[Any]]) -> None:
        super().__init__(mode, start)
        self._page: deque[JobReport] = deque()

    async def _read(self, timeout: float | None = None) -> JobReport | None:
        if not self._page:
            page: Any = await super()._read(timeout)
            self._page.extend(page or ())
        return self._page.popleft() if self._page else None
