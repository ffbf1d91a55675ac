"""Other people's text, keys, the keyboard, a phone, and a server in trouble."""

import pytest
from playwright.sync_api import Error, expect

from dashboard.scene import MARKUP, Queue, cell, follow, press, row


def test_markup_stays_text(fila, page):
    def shows_as_text(place):
        expect(place).to_contain_text(MARKUP)
        expect(page.locator("b, img[src=x]")).to_have_count(0)

    queue = Queue(fila, "marked", on_failure=f"function on_failure() end -- {MARKUP}")
    for _ in range(2):
        queue.post("messages", payload=MARKUP, fairness_key=MARKUP, headers={MARKUP: MARKUP})
    queue.fail_next(MARKUP)
    fila.cli("config", "set", MARKUP, MARKUP)

    page.goto(queue.page_url)
    shows_as_text(cell(row(page, MARKUP), "Tenant"))
    press(page, f"Pause {MARKUP} in marked")
    shows_as_text(page.get_by_role("status"))
    press(page, f"Purge {MARKUP} in marked")
    shows_as_text(page.get_by_role("dialog"))
    press(page, "Cancel")

    follow(page, "Dead letters")
    shows_as_text(page.get_by_role("region", name="Why they died"))
    page.locator("summary").click()
    header = page.locator("dt").filter(has_text="Header")
    for place in [header, header.locator("+ dd"), page.locator("details pre")]:
        shows_as_text(place)
    follow(page, "Settings")
    shows_as_text(page.locator("pre"))
    follow(page, "Runtime store")
    for title in ["Key", "Value"]:
        shows_as_text(cell(row(page, MARKUP), title))
    page.goto(f"{fila.url}/#/queues/<b>/%")
    expect(page.get_by_role("main")).to_contain_text('"<b>" is not a queue name')


def test_the_policy_would_stop_markup_that_slipped_through(fila, browser):
    page = browser.new_page()
    page.goto(fila.url)
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>bold</b>'")


def test_a_key_is_asked_for_and_opens_what_its_grants_allow(fila_with_auth, page):
    def sign_in(key):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")

    fila = fila_with_auth
    Queue(fila, "emails").fill("acme", 1)
    page.goto(fila.url)
    sign_in("wrong")
    expect(page.get_by_role("main").get_by_role("alert")).to_contain_text("key")
    sign_in(fila.api_key)
    expect(row(page, "emails")).to_be_visible()
    page.reload()
    press(page, "Sign out")

    key = fila.cli_json("auth", "create", "team", "--grant", "admin:emails")
    sign_in(key["secret"])
    expect(page.get_by_role("main")).to_contain_text("admin:*")
    page.get_by_label("Open a queue").fill("emails")
    press(page, "Open")
    expect(row(page, "acme")).to_be_visible()
    fila.cli("auth", "revoke", key["id"])
    expect(page.get_by_label("API key")).to_be_visible()
    expect(row(page, "acme")).to_have_count(0)


def test_the_keyboard_alone_redrives_and_keeps_its_place(fila, page):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {target}")

    queue = Queue(fila, "typed")
    queue.fill("acme", 1)
    queue.fail_next("no route")
    page.goto(fila.url)
    expect(row(page, "typed")).to_be_visible()
    page.keyboard.type("/typ")
    expect(page.get_by_role("row")).to_have_count(2)
    dead_letters = cell(row(page, "typed"), "Dead letters").get_by_role("link")
    tab_to(dead_letters)
    queue.fill("acme", 1)
    expect(cell(row(page, "typed"), "Waiting")).to_have_text("1")
    expect(dead_letters).to_be_focused()

    page.keyboard.press("Enter")
    tab_to(page.get_by_role("button", name="Redrive…"))
    for key in ["Enter", "Escape", "Enter", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_text("No dead letters")).to_be_visible()
    assert queue.inspect()["depth"] == 2


@pytest.mark.parametrize("width", [320, 1000])
def test_long_names_fit_a_narrow_screen(fila, page, width):
    name = f"{width}{'w' * 120}"
    throttle = {"name": name, "limits": [{"count": 1000, "window_ms": 1000}]}
    queue = Queue(fila, name, throttles=[throttle])
    for _ in range(2):
        queue.post("messages", payload="p" * 500, fairness_key="k" * 256, headers={"h" * 256: "v"})
    queue.fail_next("e" * 500)
    fila.cli("config", "set", "k" * 500, "v" * 500)
    topic = f"t{name}"
    fila.cli("topic", "create", topic, "--streams", f"{name}.*")
    fila.cli("topic", "bind", topic, name, "--stream", f"{name}.*")
    fila.cli("topic", "publish", topic, "p" * 500, "--stream", f"{name}.a")
    page.set_viewport_size({"width": width, "height": 700})
    tabs = [f"queues/{name}/{tab}" for tab in ["", "dead", "settings"]]
    for address in ["", "topics", f"topics/{topic}", "throttles", "cluster", "store", *tabs]:
        page.goto("about:blank")
        page.goto(f"{fila.url}/#/{address}")
        expect(page.get_by_text("Live", exact=True)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == width, address


def test_old_figures_are_marked_while_the_server_is_away(launch, page):
    fila = launch.fila()
    Queue(fila, "emails")
    page.goto(fila.url)
    expect(row(page, "emails")).to_be_visible()
    fila.kill()
    expect(page.get_by_role("alert")).to_contain_text("Fila does not answer")
    expect(row(page, "emails")).to_be_visible()
    fila.restart()
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    expect(page.locator("#banner")).to_be_empty()


def test_the_cluster_page_shows_who_is_unwell_even_without_a_quorum(launch, page):
    nodes = launch.fila_cluster()
    broker = {"id": "felix-a", "incarnation": 1, "addr": "a:1", "sync_interval_ms": 600_000}
    report = {"broker": broker | {"version": "1"}, "health": {"subscribers": 7}}
    nodes[0].http().post("/v1/control-plane/sync", json=report).raise_for_status()
    page.goto(nodes[0].url)
    page.get_by_role("link", name="3 of 3 up").click()
    expect(cell(row(page, "felix-a"), "Subscribers")).to_have_text("7")

    nodes[2].kill()
    follow(page, "Queues")
    page.get_by_role("link", name="Node 3 is down").click()
    expect(row(page, "Node 3")).to_contain_text("Down")
    expect(page.get_by_text("There is no quorum")).to_have_count(0)
    nodes[1].kill()
    expect(row(page, "Node 2")).to_contain_text("Down")
    expect(page.get_by_text("There is no quorum")).to_be_visible()
