"""The page of `sdk/examples/progress` in Chromium, over Server-Sent Events and over a WebSocket."""

import secrets
import threading

import pytest
from backend import STEPS, USER, Backend
from playwright.sync_api import expect

from support.wait import wait_for

# Seconds that a token lasts, unless the test waits for its end.
LASTING = 600


class Driven(Backend):
    """Its jobs take a step only when the test reports one."""

    job = None
    token_ttl = LASTING

    def work(self, user, job):
        self.job = job

    def advance(self, first, last):
        for step in range(first, last + 1):
            self.report(USER, wait_for(lambda: self.job, "a job"), step)


@pytest.fixture
def backend():
    with Driven(0, secrets.token_hex(32)) as backend:
        threading.Thread(target=backend.serve_forever, args=[0.02]).start()
        yield backend
        backend.shutdown()


@pytest.fixture(autouse=True)
def felix(launch, backend):
    settings = {
        "auth_enabled": "true",
        "auth_token_secret": backend.secret,
        "http_allowed_origins": backend.url,
        "nats_bind": "127.0.0.1:0",
    }
    felix = launch.felix(settings)
    backend.felix = felix.url
    return felix


def expect_step(page, step):
    expect(page.locator("#jobs p")).to_have_text([f"Step {step} of {STEPS}, with 0 missed"])


def expect_log(page, *lines):
    expect(page.locator("#log li")).to_contain_text(list(lines))
    expect(page.locator("#log li")).to_have_count(len(lines))


def start_job(page, backend):
    page.get_by_role("button", name="Start a job").click()
    backend.advance(1, 10)
    expect_step(page, 10)


def test_events_that_come_between_two_tokens_are_replayed(page, backend, felix):
    backend.token_ttl = 2
    page.goto(f"{backend.url}/?over=sse")
    start_job(page, backend)
    held = []
    page.route("**/token", lambda route: held.append(route))
    # Playwright runs its handlers only during a call.
    wait_for(lambda: page.evaluate("true") and held, "the page to ask for another token")
    expect(page.locator("#log li").last).to_contain_text("expired")
    backend.advance(11, 60)
    expect_step(page, 10)

    backend.token_ttl = LASTING
    held[0].continue_()
    expect_step(page, 60)
    backend.advance(61, STEPS)
    expect_step(page, STEPS)
    expect(page.locator("#log")).not_to_contain_text("Missed")
    # Every JWT begins so.
    assert "eyJ" not in felix.log()


def test_a_second_websocket_takes_over_before_the_token_expires(page, backend):
    # The page's timers run only when the test moves its clock.
    page.clock.install(time=0)
    page.clock.pause_at(LASTING)
    backend.token_ttl = 6
    page.goto(f"{backend.url}/?over=websocket")
    expect_log(page, "Subscribed")
    backend.token_ttl = LASTING
    page.clock.fast_forward(3000)
    expect_log(page, "Subscribed", "Subscribed")
    start_job(page, backend)
    expect_log(page, "Subscribed", "Subscribed", "Ended: User Authentication Expired")
    backend.advance(11, STEPS)
    expect_step(page, STEPS)


@pytest.mark.parametrize("over", ["sse", "websocket"])
def test_another_users_stream_is_refused(page, backend, over):
    page.goto(f"{backend.url}/?over={over}&user=43")
    expect_log(page, "Refused")
    expect(page.locator("#log li")).to_contain_text("subscribe:user.43.progress")
    expect(page.get_by_role("button", name="Start a job")).to_be_disabled()


@pytest.mark.parametrize("port", ["http_bind", "nats_bind"])
def test_only_a_listed_origin_opens_the_websocket(browser, backend, felix, port):
    token = backend.sign(USER, f"subscribe:user.{USER}.>", LASTING)
    greeting = """(url) => new Promise((resolve) => {
        const socket = new WebSocket(url);
        socket.onmessage = async ({ data }) => resolve((await data.text()).slice(0, 4));
        socket.onclose = () => resolve("closed");
    })"""
    url = f"ws://{felix.listener(port)}/?access_token={token}"
    # Not `page`, which fails on the error that Chromium reports for the refusal.
    with browser.new_page() as tab:
        tab.goto(backend.url)
        assert tab.evaluate(greeting, url) == "INFO"
        tab.goto(backend.url.replace("127.0.0.1", "proxy.test"))
        with tab.expect_console_message(lambda line: "response code: 403" in line.text):
            assert tab.evaluate(greeting, url) == "closed"
