"""Where Felix differs from nats-server. Each test says what both do."""

import pytest
from nats.js.errors import ServiceUnavailableError

from core_nats.clients import connect, settle, take, until
from support.wait import PATIENCE

pytestmark = pytest.mark.anyio


async def test_a_group_of_felix_is_one_name_and_one_pattern(kind, server):
    async with connect(server) as client:
        members = [await client.subscribe(it, "workers") for it in ("jobs.a", "jobs.*")]
        await client.publish("jobs.a")
        await until(lambda: any(it.delivered for it in members))
        await settle(client)
        assert sum(it.delivered for it in members) == {"felix": 2, "nats-server": 1}[kind]


async def test_no_echo_does_not_hold_in_a_group_of_felix(kind, server):
    async with connect(server, no_echo=True) as quiet, connect(server) as other:
        subscription = await quiet.subscribe("chat", "workers")
        await quiet.publish("chat", b"own")
        await settle(quiet)
        await other.publish("chat", b"other's")
        first = await subscription.next_msg(PATIENCE)
        assert first.data == {"felix": b"own", "nats-server": b"other's"}[kind]


async def test_what_waits_for_a_member_past_its_count_is_a_gap_in_felix(kind, server):
    async with connect(server) as client:
        brief, lasting = [await client.subscribe("counted", "workers") for _ in range(2)]
        await brief.unsubscribe(limit=3)
        await settle(client)
        for _ in range(200):
            await client.publish("counted")
        await settle(client)
        await client.publish("counted", b"last")
        heard = await take(lasting, 1)
        while heard[-1].data != b"last":
            heard += await take(lasting, 1)
        has_gap = any("Felix-Gap" in (it.headers or {}) for it in heard)
        assert brief.delivered == 3
        assert len(heard) == 200 - 3 + 1 or (kind == "felix" and has_gap)


async def test_no_wildcard_of_felix_matches_an_inbox(kind, server):
    async with connect(server) as client, connect(server) as onlooker:
        everything, inbox = await onlooker.subscribe(">"), client.new_inbox()
        own = await client.subscribe(inbox)
        await settle(onlooker)
        await client.publish(inbox)
        await take(own, 1)
        await client.publish("public")
        first = await everything.next_msg(PATIENCE)
        assert first.subject == {"felix": "public", "nats-server": inbox}[kind]


@pytest.mark.parametrize("subject", ["odd.a*b", "odd.a>b", "odd." + "x" * 252], ids=range(3))
async def test_felix_refuses_some_subjects_and_keeps_the_connection(kind, server, subject):
    errors = []

    async def note(error):
        errors.append(str(error))

    async with connect(server, error_cb=note) as client:
        subscription = await client.subscribe("odd.*")
        await client.publish(subject)
        await client.publish("odd.plain")
        first = await subscription.next_msg(PATIENCE)
        await settle(client)
        refusals = ["permissions violation for publish" in it for it in errors]
        expected = {"felix": ("odd.plain", [True]), "nats-server": (subject, [])}
        assert (first.subject, refusals) == expected[kind]


async def test_felix_answers_jetstream_as_a_server_that_has_it_off(server):
    assert not server.info().get("jetstream")
    async with connect(server) as client:
        with pytest.raises(ServiceUnavailableError):
            await client.jetstream(timeout=PATIENCE).account_info()
