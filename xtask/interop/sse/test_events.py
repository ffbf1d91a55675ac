"""Felix's Server-Sent Events, read by httpx-sse and by a browser's own EventSource."""

from contextlib import closing, contextmanager
from itertools import islice

import httpx
import pytest
from httpx_sse import connect_sse

from sse.wire import Wire
from support.wait import PATIENCE, wait_for

MIB = 1 << 20


@contextmanager
def subscribe(url, stream, last_id=None):
    """The id that says where the subscription starts, and the events after it."""
    headers = {"Last-Event-ID": last_id} if last_id else {}
    with (
        httpx.Client(base_url=url, timeout=PATIENCE) as http,
        connect_sse(http, "GET", f"/v1/streams/{stream}", headers=headers) as source,
    ):
        events = source.iter_sse()
        first = next(events)
        assert first.event == "subscribed"
        yield first.id or last_id, events


def publish(http, stream, numbers, padding=0):
    for number in numbers:
        body = f"{number}\n".ljust(padding)
        http.post(f"/v1/streams/{stream}", content=body).raise_for_status()


def number(event):
    assert event.event == "message"
    return int(event.json()["payload"])


def test_a_client_that_is_cut_off_resumes_and_misses_nothing(felix):
    http, heard, last_id = felix.http(), [], None
    with closing(Wire(felix.url)) as wire:
        # The first cut comes before any event, and the later ones with events under way.
        for start in range(0, 500, 100):
            with subscribe(wire.url, "orders", last_id) as (last_id, events):
                if start > 0:
                    publish(http, "orders", range(start - 50, start))
                    heard.append(next(events))
                wire.cut()
                with pytest.raises(httpx.TransportError):
                    heard.extend(events)
            last_id = heard[-1].id if heard else last_id
            publish(http, "orders", range(start, start + 50))
        with subscribe(wire.url, "orders", last_id) as (_, events):
            heard.extend(islice(events, 450 - len(heard)))
    assert [number(event) for event in heard] == list(range(450))


def test_a_browser_resumes_by_itself(felix, page):
    def wait_to_hear(count):
        wait_for(lambda: page.evaluate("heard.length") >= count, f"{count} events")

    http = felix.http()
    with closing(Wire(felix.url)) as wire:
        page.goto(f"{wire.url}/v1/openapi.json")
        page.evaluate("""async () => {
            const source = new EventSource("/v1/streams/prices");
            window.heard = [];
            source.onmessage = (event) => heard.push(Number(JSON.parse(event.data).payload));
            await new Promise((live) => source.addEventListener("subscribed", live));
        }""")
        publish(http, "prices", range(10))
        wait_to_hear(10)
        wire.cut()
        publish(http, "prices", range(10, 20))
        wait_to_hear(20)
        assert page.evaluate("heard") == list(range(20))


def test_what_has_left_the_replay_ring_comes_as_a_gap(launch):
    felix = launch.felix({"replay_events": "10"})
    with subscribe(felix.url, "orders") as (_, events):
        publish(felix.http(), "orders", [0])
        last_id = next(events).id
    publish(felix.http(), "orders", range(1, 101))
    with subscribe(felix.url, "orders", last_id) as (_, events):
        gap = next(events)
        assert (gap.event, gap.json()) == ("gap", {"stream": "orders", "gap": 90})
        assert [number(event) for event in islice(events, 10)] == list(range(91, 101))


def test_a_slow_client_gets_a_gap_and_costs_bounded_memory(launch):
    felix = launch.felix({"subscriber_queue_bytes": str(2 * MIB), "replay_bytes": str(2 * MIB)})
    http, size, count = felix.http(), MIB // 4, 512
    publish(http, "warm-up", range(64), size)
    with subscribe(felix.url, "video") as (_, events):
        before = felix.resident_bytes()
        publish(http, "video", range(count), size)
        grown = felix.resident_bytes() - before
        print(f"{count * size // MIB} MiB went unread, and the broker grew {grown / MIB:.1f} MiB")
        assert grown < count * size / 4

        expected = missed = 0
        while expected < count:
            event = next(events)
            if event.event == "gap":
                missed += event.json()["gap"]
                expected += event.json()["gap"]
            else:
                assert number(event) == expected
                expected += 1
        assert expected == count
        assert missed > count / 2
        publish(http, "video", [count])
        assert number(next(events)) == count
