"""Unmodified nats-py."""

import asyncio
import ssl

import pytest
from nats.errors import Error, NoRespondersError

from core_nats.clients import answer, connect, settle, take, until
from core_nats.servers import USER
from support.wait import PATIENCE

pytestmark = pytest.mark.anyio


async def shout(message):
    await message.respond(message.data.upper())


async def test_payloads_arrive_whole_and_in_order(server, transport):
    async with connect(server, transport) as reader, connect(server, transport) as writer:
        payloads = [b"", b"\r\nPING\r\n", bytes(range(256)), b"x" * writer.max_payload]
        payloads += [b"%d" % number for number in range(500)]
        subscription = await reader.subscribe("orders")
        await settle(reader)
        for payload in payloads:
            await writer.publish("orders", payload)
        assert [it.data for it in await take(subscription, len(payloads))] == payloads


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("w.*", {"w.a", "w.b"}),
        ("w.*.c", {"w.a.c"}),
        ("*.a", {"w.a", "v.a"}),
        ("w.>", {"w.a", "w.b", "w.a.c", "w.a.c.d"}),
    ],
)
async def test_wildcards(server, pattern, matches):
    async with connect(server) as client:
        subscription = await client.subscribe(pattern)
        for subject in ["w", "v.a", "w.a", "w.b", "w.a.c", "w.a.c.d"]:
            await client.publish(subject)
        heard = await take(subscription, len(matches))
        await settle(client)
        assert {it.subject for it in heard} == matches
        assert subscription.pending_msgs == 0


async def test_headers(server, transport):
    headers = {"Trace-Id": "7f3a", "lower-case": "a: b, c"}
    async with connect(server, transport) as client:
        subscription = await client.subscribe("headed")
        await client.publish("headed", b"body", headers=headers)
        await client.publish("headed", headers=headers)
        await client.publish("headed", b"bare")
        heard = [(it.headers, it.data) for it in await take(subscription, 3)]
        assert heard == [(headers, b"body"), (headers, b""), (None, b"bare")]


@pytest.mark.parametrize("old_style", [False, True], ids=["shared-inbox", "inbox-each"])
async def test_each_request_gets_its_own_reply(server, transport, old_style):
    async with connect(server, transport) as caller, connect(server, transport) as service:
        await service.subscribe("shout", cb=shout)
        await settle(service)
        words = [b"word %d" % number for number in range(50)]
        calls = [caller.request("shout", word, PATIENCE, old_style) for word in words]
        assert [it.data for it in await asyncio.gather(*calls)] == [it.upper() for it in words]


async def test_a_request_that_nobody_hears_fails(server, transport):
    async with connect(server, transport) as client:
        with pytest.raises(NoRespondersError):
            await client.request("nobody", timeout=PATIENCE)


async def test_a_group_shares_what_others_get_whole(server):
    async with connect(server) as one, connect(server) as other, connect(server) as writer:
        members = [await it.subscribe("work", "workers") for it in (one, other)]
        whole = [await one.subscribe("work"), await other.subscribe("work", "auditors")]
        await settle(one, other)
        for number in range(200):
            await writer.publish("work", b"%d" % number)
        for subscription in whole:
            assert [int(it.data) for it in await take(subscription, 200)] == list(range(200))
        await until(lambda: sum(it.pending_msgs for it in members) >= 200)
        shares = [await take(it, it.pending_msgs) for it in members]
        assert all(shares)
        assert sorted(int(it.data) for share in shares for it in share) == list(range(200))


async def test_no_echo(server):
    async with connect(server, no_echo=True) as quiet, connect(server) as other:
        subscription = await quiet.subscribe("chat")
        await quiet.publish("chat", b"own")
        await settle(quiet)
        await other.publish("chat", b"other's")
        assert (await subscription.next_msg(PATIENCE)).data == b"other's"


async def test_a_drain_delivers_what_was_published_before_it(server, transport):
    heard = []

    async def hear(message):
        heard.append(int(message.data))

    async with connect(server, transport) as reader, connect(server, transport) as writer:
        await reader.subscribe("drained", cb=hear)
        await settle(reader)
        for number in range(500):
            await writer.publish("drained", b"%d" % number)
        await settle(writer)
        await reader.drain()
        assert reader.is_closed
        assert heard == list(range(500))


async def test_a_member_that_drains_under_load_costs_its_group_nothing(server):
    heard = []

    async def hear(message):
        heard.append(int(message.data))

    async with connect(server) as leaving, connect(server) as staying, connect(server) as writer:
        for member in (leaving, staying):
            await member.subscribe("handed-over", "workers", cb=hear)
        await settle(leaving, staying)
        for number in range(2000):
            await writer.publish("handed-over", b"%d" % number)
            await asyncio.sleep(0)
            if number == 500:
                drained = asyncio.create_task(leaving.drain())
        await drained
        await until(lambda: len(heard) >= 2000)
        assert sorted(heard) == list(range(2000))


@pytest.mark.parametrize("auth", ["token", "password"])
async def test_auth(servers, auth):
    server, user = servers.one(auth=auth), {"user": USER} if auth == "password" else {}
    for transport in ["tcp", "websocket"]:
        async with connect(server, transport, **user, **{auth: server.secret}) as client:
            await client.subscribe("shout", "workers", cb=shout)
            assert (await client.request("shout", b"in", PATIENCE)).data == b"IN"
    for options in [{}, user | {auth: "wrong"}]:
        with pytest.raises(Error, match="Authorization Violation"):
            async with connect(server, **options):
                pass


async def test_tls(tls_server, transport):
    async with connect(tls_server, transport) as client:
        await client.subscribe("shout", cb=shout)
        assert (await client.request("shout", b"secret", PATIENCE)).data == b"SECRET"


async def test_tls_needs_trust(tls_server):
    with pytest.raises(ssl.SSLCertVerificationError):
        async with connect(tls_server, tls=ssl.create_default_context()):
            pass


async def test_a_client_moves_to_a_server_that_it_was_told_of(servers):
    first, second, _ = servers.cluster()
    options = {"token": first.secret, "allow_reconnect": True, "reconnect_time_wait": 0.1}
    async with connect(first, **options) as mover, connect(second, **options) as writer:
        heard = set()

        async def hear(message):
            heard.add((message.subject, message.data))

        async def reach(payload):
            # Enough subjects that each of Felix's brokers owns some. Core NATS may lose a message
            # while servers come and go, so each is sent until it is heard.
            wanted = {(f"moves.{number}", payload) for number in range(24)}
            async with asyncio.timeout(PATIENCE):
                while missing := wanted - heard:
                    for subject, _ in missing:
                        await writer.publish(subject, payload)
                    await asyncio.sleep(0.1)

        await mover.subscribe("shout", "workers", cb=shout)
        await mover.subscribe("moves.*", cb=hear)
        await reach(b"before")
        first.kill()
        await reach(b"after")
        assert mover.stats["reconnects"] >= 1
        assert (await answer(lambda: writer.request("shout", b"moved", 1))).data == b"MOVED"
