import asyncio
import threading

import pytest
from support import PATIENCE, until, whole

import felix_fila
from felix_fila import Event, Gap, NewRecord


async def test_a_subscriber_gets_events_in_order(brokers):
    async with felix_fila.connect() as client, client.subscribe("prices.*") as prices:
        await client.publish("prices.eur", {"bid": 1.08}, headers={"by": "ecb"})
        await asyncio.gather(*(client.publish("prices.eur", n, ack=False) for n in range(3000)))
        await client.publish_batch("prices.eur", ["a", "b"], at_least_once=True)
        assert await client.flush() == 0
        first, *rest = [await anext(prices) for _ in range(3003)]
    assert (first.stream, first.json(), first.headers) == (
        "prices.eur",
        {"bid": 1.08},
        {"by": "ecb"},
    )
    assert [event.text() for event in rest] == [*map(str, range(3000)), "a", "b"]
    assert [item async for item in prices] == []


async def test_a_subscription_opens_at_its_first_read(brokers):
    client = felix_fila.connect()
    await client.publish_batch("news", ["a", "b"])
    async for first in client.subscribe("news", start="earliest"):  # noqa: B007
        break
    again = await client.subscribe("news", start=first.position)
    assert (again.started_at, await again.next()) == (first.position, first)


def test_a_loss_is_a_gap(client):
    client.publish("news", "a")
    with client.subscribe("news", start=felix_fila.Position(1, 1)) as news:
        assert whole(news.next()) == Gap(missed=None, stream="news", epoch=None, seq=None)
        assert news.dropped == 0


async def test_a_read_that_is_cancelled_or_times_out_loses_nothing(brokers):
    client = felix_fila.connect()
    news, got = await client.subscribe("news"), []
    with pytest.raises(felix_fila.TimedOut):
        await news.next(timeout=0.01)
    for number in range(300):
        reading = asyncio.create_task(news.next())
        await client.publish("news", number, ack=False)
        for _ in range(number % 30):
            await asyncio.sleep(0)
        if not reading.cancel():
            got.append(reading.result().json())
    while len(got) < 300:
        got.append((await news.next(PATIENCE)).json())
    assert got == list(range(300))


async def test_a_backlog_of_events_does_not_starve_other_tasks(brokers):
    client = felix_fila.connect()
    news = await client.subscribe("news")
    await client.publish_batch("news", [b""] * 50_000)
    await news.next()
    other = asyncio.create_task(asyncio.sleep(0))
    async for event in news:
        if other.done():
            break
        assert event.seq < 50_000


def test_closing_ends_a_read_in_another_thread(client):
    news, got = client.subscribe("news"), []
    reader = threading.Thread(target=lambda: got.extend(news))
    reader.start()
    client.publish("news", "a")
    until(lambda: got)
    news.close()
    reader.join()
    assert [event.text() for event in got] == ["a"]


async def test_a_group_answers_requests(brokers):
    client = felix_fila.connect()
    with pytest.raises(felix_fila.NoResponders):
        await client.request("double", 1)
    member = await client.subscribe("double", group="workers")

    async def answer():
        async for request in member:
            if request.json():
                await client.reply(
                    request, request.json() * 2, headers={"id": request.headers["id"]}
                )

    answering = asyncio.create_task(answer())
    reply = await client.request("double", 21, headers={"id": "7"})
    assert (reply.json(), reply.headers["id"]) == (42, "7")
    with pytest.raises(felix_fila.Invalid, match="not a request"):
        await client.reply(reply, "")
    with pytest.raises(TimeoutError):
        await client.request("double", 0, timeout=0.05)
    member.drain()
    await answering


def test_the_cache(client):
    client.cache.put("a", {"n": 1})
    client.cache.put(b"\xff", "brief", ttl=0.001)
    assert client.cache.get(b"a") == b'{"n":1}'
    until(lambda: client.cache.get(b"\xff") is None)
    assert [client.cache.delete("a"), client.cache.delete("a")] == [True, False]


def test_a_topic_feeds_readers_queues_and_subscribers(client):
    assert whole(client.admin.create_topic("orders", streams=["orders.*"])).streams == ["orders.*"]
    client.admin.bind("orders", "jobs", stream="orders.eu")
    orders, live = client.topic("orders"), client.subscribe("orders.*")
    first = whole(orders.publish({"n": 1}, stream="orders.eu", key="acme", idempotency_key="1"))
    assert isinstance(live.next(PATIENCE), Event)
    cursor = live.cursor
    batch = [NewRecord({"n": 1}, stream="orders.eu", idempotency_key="1"), "b"]
    again, second = orders.publish_batch(batch, stream="orders.us")
    assert (again.duplicate, again.position) == (True, first.position)

    reader = orders.read(follow=False)
    assert [(it.stream, it.key) for it in whole(list(reader))] == [
        ("orders.eu", "acme"),
        ("orders.us", None),
    ]
    assert reader.position == second.position + 1
    assert orders.read(start=second.position).next().text() == "b"
    assert orders.read(stream="orders.eu", last=1).next().json() == {"n": 1}
    resumed = client.subscribe("orders.*", cursor=cursor)
    assert next(it for it in resumed if isinstance(it, Event)).text() == "b"
    assert client.lease("jobs", wait=PATIENCE)[0].key == "acme"

    assert whole(client.admin.inspect_topic("orders")).bindings[0].stream == "orders.eu"
    client.admin.unbind("orders", "jobs")
    assert client.admin.update_topic("orders", on_full="drop").on_full == "drop"
    client.admin.delete_topic("orders")
    assert client.admin.list_topics() == []


async def test_the_wrong_kind_of_loop_is_explained(client):
    with pytest.raises(TypeError, match="blocking client: leave out"):
        await client.subscribe("news")
    with pytest.raises(TypeError, match="async client: use"):
        iter(felix_fila.connect().subscribe("news"))
