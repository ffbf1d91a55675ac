"""Chromium through nginx, over HTTP/2, across a restart of the broker."""

import re
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from dashboard.scene import Queue, press, row
from support.nginx import Nginx
from support.wait import wait_for

GUIDE = Path(__file__).parents[3] / "docs/felix-http.md"
PROTOCOL = "performance.getEntriesByType('navigation')[0].nextHopProtocol"
# Over HTTP/1.1 a browser opens six connections to a host.
STREAMS = [f"prices.{number}" for number in range(10)]


def test_the_guides_event_sources_outlast_a_restart(launch, page, tmp_path):
    def all_hear(text):
        for stream in STREAMS:
            felix.http().post(f"/v1/streams/{stream}", content=text).raise_for_status()
        wait_for(lambda: page.evaluate("heard").count(text) == len(STREAMS), f"all to hear {text}")

    def subscribers():
        return felix.cli_json("stats")["subscriber_count"]

    felix, statuses = launch.felix(), []
    example = re.search(r"```js\n(function follow.*?\n}\n)", GUIDE.read_text(), re.DOTALL)[1]
    with closing(Nginx(tmp_path, felix.url)) as proxy:
        page.on("response", lambda response: statuses.append(response.status))
        page.goto(f"{proxy.https}/v1/openapi.json")
        assert page.evaluate(PROTOCOL) == "h2"
        script = f"""(streams) => {{
            {example}
            [window.heard, window.gaps] = [[], 0];
            for (const stream of streams) {{
                follow(`/v1/streams/${{stream}}`, (it) => heard.push(it.payload), () => gaps++);
            }}
        }}"""
        page.evaluate(script, STREAMS)
        wait_for(lambda: subscribers() == len(STREAMS), "the subscriptions")
        all_hear("before")

        felix.kill()
        wait_for(lambda: page.evaluate("1") and statuses.count(502) >= len(STREAMS), "nginx's 502s")
        felix.restart()
        # Whether or not they are back yet.
        all_hear("after")
        assert page.evaluate("gaps") == len(STREAMS)
        assert len(page.evaluate("heard")) == 2 * len(STREAMS)


def test_an_event_source_waits_out_a_full_broker(launch, page):
    felix = launch.felix({"max_subscriptions": "1"})
    page.goto(f"{felix.url}/v1/openapi.json")
    page.evaluate("""async () => {
        const next = (source, kind) => new Promise((done) => source.addEventListener(kind, done));
        const first = new EventSource("/v1/streams/a");
        await next(first, "subscribed");
        const second = new EventSource("/v1/streams/b");
        window.why = JSON.parse((await next(second, "unavailable")).data).code;
        first.close();
        await next(second, "subscribed");
    }""")
    assert page.evaluate("why") == "limit_reached"


@pytest.mark.parametrize(("scheme", "protocol"), [("https", "h2"), ("http", "http/1.1")])
def test_the_dashboard_reads_and_changes_across_a_restart(launch, page, tmp_path, scheme, protocol):
    fila = launch.fila()
    queue = Queue(fila, "emails")
    queue.fill("acme", 3)
    with closing(Nginx(tmp_path, fila.url)) as proxy:
        page.goto(f"{getattr(proxy, scheme)}/#/queues/emails")
        assert page.evaluate(PROTOCOL) == protocol
        press(page, "Pause acme in emails")
        wait_for(lambda: queue.inspect()["paused_keys"] == ["acme"], "the pause")

        fila.kill()
        expect(page.get_by_role("alert").filter(has_text="502")).to_be_visible()
        fila.restart()
        queue.fill("globex", 1)
        expect(row(page, "globex")).to_be_visible()
        press(page, "Resume acme in emails")
        wait_for(lambda: not queue.inspect()["paused_keys"], "the resumption")


def test_a_link_an_image_and_a_rebound_page_read_and_change_nothing(launch, page):
    fila = launch.fila()
    queue = Queue(fila, "secret")
    queue.fill("acme", 1)
    rebound, statuses = fila.url.replace("127.0.0.1", "rebound.example"), []
    page.on("response", lambda response: statuses.append(response.status))
    page.goto(f"{rebound}/v1/queues")
    page.evaluate("""async () => {
        const signed = { authorization: "AWS4-HMAC-SHA256 Credential=a", "accept-language": "" };
        const options = { headers: signed, referrerPolicy: "no-referrer" };
        for (const path of ["/", "/v1/queues", "/metrics"]) await fetch(path, options);
        await fetch("/v1/queues/secret/purge", { ...options, method: "POST", mode: "no-cors" });
        await fetch("/v1/queues/secret", { ...options, method: "DELETE" });
        navigator.sendBeacon("/v1/queues/secret/purge");
        await new Promise((onerror) => Object.assign(new Image(), { onerror, src: "/v1/queues" }));
    }""")
    wait_for(lambda: page.evaluate("1") and len(statuses) >= 8, "the answers")
    assert set(statuses) == {403}
    assert queue.inspect()["depth"] == 1
