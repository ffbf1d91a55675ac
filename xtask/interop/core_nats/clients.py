"""What the tests of the Python clients share."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import NoRespondersError

from core_nats.servers import Server
from support.wait import PATIENCE


def trusting(server: Server) -> ssl.SSLContext | None:
    return ssl.create_default_context(cafile=server.certificate) if server.certificate else None


@asynccontextmanager
async def connect(server: Server, transport: str = "tcp", **options: Any) -> AsyncIterator[Client]:
    usual = {"tls": trusting(server), "connect_timeout": PATIENCE, "allow_reconnect": False}
    client = await nats.connect(server.url(transport), **(usual | options))
    try:
        yield client
    finally:
        await client.close()


async def settle(*clients: Client) -> None:
    """Returns once the server has carried out all that these have sent."""
    for client in clients:
        # nats-py writes a PING ahead of what it has buffered, which only the second one follows.
        for _ in range(2):
            await client.flush(int(PATIENCE))


async def take(subscription: Subscription, count: int) -> list[Msg]:
    return [await subscription.next_msg(PATIENCE) for _ in range(count)]


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.02)


async def answer(request: Callable[[], Awaitable[Any]]) -> Any:
    """Asks until there is an answer, since a responder may not yet be known to every server."""
    async with asyncio.timeout(PATIENCE):
        while True:
            with suppress(NoRespondersError, TimeoutError):
                return await request()
            await asyncio.sleep(0.05)
