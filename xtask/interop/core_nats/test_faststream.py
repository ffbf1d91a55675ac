"""A small application on unmodified FastStream."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest
from faststream import FastStream, Header, Path, TestApp
from faststream.nats import NatsBroker, NatsToken
from faststream.security import BaseSecurity, SASLPlaintext
from nats.errors import Error, NoRespondersError
from pydantic import BaseModel

from core_nats.clients import answer, settle, trusting, until
from core_nats.servers import USER
from support.wait import PATIENCE

pytestmark = pytest.mark.anyio


class Order(BaseModel):
    number: int


def broker_of(server, transport="tcp", **options):
    usual = {"security": BaseSecurity(trusting(server)), "connect_timeout": PATIENCE}
    return NatsBroker(server.url(transport), logger=None, **(usual | options))


@asynccontextmanager
async def shop(broker):
    """Runs one replica, and gives the orders that it took and the receipts that it saw."""
    orders, receipts = [], []

    @broker.subscriber("orders.{region}", queue="shops")
    @broker.publisher("receipts")
    async def take_order(order: Order, region: str = Path(), tenant: str = Header()) -> str:
        orders.append(order.number)
        return f"{tenant}/{region}/{order.number}"

    @broker.subscriber("receipts")
    async def file_receipt(receipt: str) -> None:
        receipts.append(receipt)

    async with TestApp(FastStream(broker, logger=None)):
        await settle(broker.connection)
        yield orders, receipts


async def ask(broker, number, region="eu", timeout=PATIENCE):
    order, headers = Order(number=number), {"tenant": "acme"}
    reply = await broker.request(order, f"orders.{region}", headers=headers, timeout=timeout)
    return await reply.decode()


async def test_replicas_share_orders_and_all_see_the_receipts(server, transport):
    one, other = broker_of(server, transport), broker_of(server, transport)
    async with shop(one) as (some, receipts), shop(other) as (rest, same_receipts):
        for number in range(100):
            await one.publish(Order(number=number), "orders.eu", headers={"tenant": "acme"})
        await until(lambda: len(receipts) >= 100 and len(same_receipts) >= 100)
    assert some and rest and sorted(some + rest) == list(range(100))
    assert sorted(receipts) == sorted(same_receipts) == sorted(f"acme/eu/{n}" for n in range(100))


async def test_requests_are_answered_until_the_app_has_drained(server, transport):
    async with broker_of(server, transport) as caller:
        await caller.connect()
        async with shop(broker_of(server, transport)):
            assert await ask(caller, 7, "us") == "acme/us/7"
        with pytest.raises(NoRespondersError):
            await ask(caller, 8)


async def test_tls(tls_server, transport):
    async with shop(broker := broker_of(tls_server, transport)):
        assert await ask(broker, 1) == "acme/eu/1"


@pytest.mark.parametrize("auth", ["token", "password"])
async def test_auth(servers, auth):
    def holding(secret):
        security = NatsToken(secret) if auth == "token" else SASLPlaintext(USER, secret)
        return broker_of(server, allow_reconnect=False, security=security)

    server = servers.one(auth=auth)
    async with shop(broker := holding(server.secret)):
        assert await ask(broker, 1) == "acme/eu/1"
    with pytest.raises(Error, match="Authorization Violation"):
        await holding("wrong").connect()


async def test_the_app_outlives_its_server(servers):
    first, second, _ = servers.cluster()
    security = NatsToken(first.secret, ssl_context=trusting(first))
    options = {"security": security, "reconnect_time_wait": 0.1}
    async with shop(broker_of(first, **options)), broker_of(second, **options) as caller:
        await caller.connect()

        async def ask_everywhere(number):
            # Enough regions that each of Felix's brokers owns some.
            asks = [partial(ask, caller, number, region, timeout=1) for region in range(12)]
            receipts = await asyncio.gather(*map(answer, asks))
            assert receipts == [f"acme/{region}/{number}" for region in range(12)]

        await ask_everywhere(1)
        first.kill()
        await ask_everywhere(2)
