"""One handle on both brokers."""

from __future__ import annotations

import atexit
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakSet

from . import _native
from ._payloads import encode
from ._waiting import block
from .admin import Admin, FelixAdmin
from .batches import NewMessage, every, one, prepare, several
from .cache import Cache
from .errors import Error, Invalid
from .jobs import JobHandle
from .leases import Delivery, Lease
from .messages import Event, Position
from .modes import Async, Blocking, Handle, Mode, finish, operation
from .options import (
    ClientOptions,
    ConsumeOptions,
    MessageOptions,
    Payload,
    PublishOptions,
    Span,
    SubscribeOptions,
)
from .streams import Consumer, Subscription
from .topics import Topic

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# Seconds. A job may end before anyone waits for its result, so that is kept unless told otherwise.
KEEP_RESULT = 600
# Seconds that an exiting program waits for each client's last events.
EXIT_TIMEOUT = 2


class BaseClient(Handle[Mode]):
    """The calls of `Client` and `AsyncClient`.

    It connects to a broker at the first call that needs it, and again whenever it must: after a
    lost connection, a `close` or a fork. Threads and event loops may share one.
    """

    _all: ClassVar[WeakSet[BaseClient[Any]]] = WeakSet()

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        self._felix = _native.Felix(options)
        self._fila = _native.Fila(options)
        self.cache = Cache(self._mode, self._felix)
        self.admin = Admin(self._mode, self._fila)
        self.felix_admin = FelixAdmin(self._mode, self._felix)
        self._consumers: WeakSet[Consumer[Mode]] = WeakSet()
        self._has_unacked = False
        self._all.add(self)

    @operation
    async def enqueue(
        self, queue: str, payload: Payload = b"", **options: Unpack[MessageOptions]
    ) -> JobHandle[Mode]:
        """Adds a job to a queue. It is on disk when this returns."""
        return one(await self._enqueue(queue, [payload], options))

    @operation
    async def enqueue_batch(
        self,
        queue: str,
        messages: Iterable[Payload | NewMessage],
        **options: Unpack[MessageOptions],
    ) -> list[JobHandle[Mode]]:
        """Adds jobs in order. It is not atomic: `BatchFailed` has the result of each."""
        return every(await self._enqueue(queue, several(messages), options))

    async def _enqueue(
        self, queue: str, messages: Iterable[object], options: MessageOptions
    ) -> list[JobHandle[Mode] | Error]:
        batch = [prepare(message, options) for message in messages]
        for _, given in batch:
            if given.get("keep_result") is None:
                given["keep_result"] = KEEP_RESULT
        return [
            result
            if isinstance(result, Error)
            else JobHandle(self._mode, self._fila, queue, *result)
            for result in await self._wait(self._fila.enqueue(queue, batch))
        ]

    def job(self, queue: str, id: str) -> JobHandle[Mode]:
        """The job with this id, to follow or steer."""
        return JobHandle(self._mode, self._fila, queue, id)

    def consume(self, queue: str, **options: Unpack[ConsumeOptions]) -> Consumer[Mode]:
        """A queue's messages, to settle by hand. `App` is the shorter way to run jobs."""
        consumer = Consumer(self._mode, self._fila, lambda: self._fila.consume(queue, options))
        self._consumers.add(consumer)
        return consumer

    @operation
    async def lease(
        self, queue: str, max: int = 1, *, duration: Span | None = None, wait: Span | None = None
    ) -> list[Delivery[Mode]]:
        """Takes up to `max` messages once, and waits for the first at most `wait`."""
        deliveries = await self._wait(self._fila.lease(queue, max, duration, wait))
        for delivery in deliveries:
            delivery._join(self._mode, self._fila)
        return deliveries

    @operation
    async def settle(self, token: str) -> Lease[Mode]:
        """The lease behind a token, which any client may have taken."""
        return Lease(self._mode, self._fila, await self._wait(self._fila.settle(token)))

    def topic(self, name: str) -> Topic[Mode]:
        """A topic of Fila, to publish to and read."""
        return Topic(self._mode, self._fila, name)

    @operation
    async def publish(
        self, stream: str, payload: Payload, **options: Unpack[PublishOptions]
    ) -> Position | None:
        """Publishes an event. Only a broker with `ack_on_commit` tells its place."""
        place = await self._wait(self._felix.publish(stream, encode(payload), self._noted(options)))
        return Position(*place) if place else None

    @operation
    async def publish_batch(
        self, stream: str, payloads: Iterable[Payload], **options: Unpack[PublishOptions]
    ) -> Position | None:
        """Publishes several events to one stream, in order. The broker takes all or none."""
        batch = [encode(payload) for payload in several(payloads)]
        place = await self._wait(self._felix.publish_batch(stream, batch, self._noted(options)))
        return Position(*place) if place else None

    @operation
    async def flush(self) -> int:
        """Waits until Felix has all that was published, and gives the number that it shed."""
        return await self._wait(self._felix.flush())

    def subscribe(self, pattern: str, **options: Unpack[SubscribeOptions]) -> Subscription[Mode]:
        """The events of a stream or a pattern: `*` is one part of a name, and `>` the rest."""
        return Subscription(self._mode, lambda: self._felix.subscribe(pattern, options))

    @operation
    async def request(
        self,
        stream: str,
        payload: Payload = b"",
        *,
        headers: Mapping[str, str] | None = None,
        timeout: Span = 30,
    ) -> Event:
        """Publishes a request, and gives its first reply. Raises `NoResponders` or `TimedOut`."""
        return await self._wait(self._felix.request(stream, encode(payload), headers, timeout))

    @operation
    async def reply(
        self, request: Event, payload: Payload = b"", **options: Unpack[PublishOptions]
    ) -> None:
        """Answers a request, within two minutes of when it was made."""
        if request._request is None:
            raise Invalid(f"the event of {request.stream} is not a request")
        await self._wait(self._felix.reply(request._request, encode(payload), self._noted(options)))

    @operation
    async def close(self) -> None:
        """Sends what is still queued, ends its subscriptions and consumers, and disconnects."""
        await self._close()

    def _noted(self, options: PublishOptions) -> PublishOptions:
        self._has_unacked |= options.get("ack") is False
        return options

    def _closing(self) -> Iterator[_native.Call[None]]:
        for consumer in list(self._consumers):
            # One that a fork has left to the parent is refused.
            with suppress(Invalid):
                yield consumer._opened().close()
        yield self._fila.close()
        flush, self._has_unacked = self._has_unacked, False
        yield self._felix.close(flush)

    async def _close(self) -> None:
        for call in self._closing():
            await self._wait(call)


class Client(BaseClient[Blocking]):
    """A client whose calls block, for scripts and web servers. It survives a fork."""

    _mode = Blocking

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        finish(self._close())


class AsyncClient(BaseClient[Async]):
    """A client whose calls are awaited, under asyncio."""

    _mode = Async

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._close()


def connect(**options: Unpack[ClientOptions]) -> AsyncClient:
    """An `AsyncClient`, for `async with`."""
    return AsyncClient(**options)


@atexit.register
def close_all() -> None:
    """Closes every client. A broker that is not told would wait for its subscribers."""
    for client in list(BaseClient._all):
        has_unacked, failure = client._has_unacked, None
        for call in client._closing():
            try:
                block(call, EXIT_TIMEOUT)
            except (Error, TimeoutError) as error:
                failure = error
        if has_unacked and failure:
            logging.getLogger("felix_fila").warning("the last events may be lost: %r", failure)
