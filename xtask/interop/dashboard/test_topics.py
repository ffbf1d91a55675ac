"""An operator follows a topic to its queues, and finds the binding that is behind."""

from playwright.sync_api import expect

from dashboard.scene import MARKUP, Queue, cell, follow, press, row
from support.wait import wait_for


def test_a_topic_shows_its_bindings_and_its_latest_records(fila, page):
    page.goto(fila.url)
    follow(page, "Topics")
    expect(page.get_by_text("No topics yet")).to_be_visible()
    fila.cli("topic", "create", "orders", "--streams", "orders.*")
    page.get_by_role("link", name="orders").click()
    expect(page.get_by_text("It feeds no queue")).to_be_visible()

    Queue(fila, "billing")
    fila.cli("topic", "bind", "orders", "billing")
    marked = {"payload": MARKUP, "stream": "orders.us", "key": MARKUP, "headers": {MARKUP: MARKUP}}
    records = [{"payload": f"order {n}", "stream": "orders.eu"} for n in range(30)] + [marked]
    publish = fila.http().post("/v1/topics/orders/records/batch", json={"records": records})
    assert publish.json()["failed"] == 0
    expect(cell(row(page, "billing"), "Status")).to_have_text("Caught up")
    expect(page.locator("summary")).to_have_count(20)
    page.locator("summary").first.click()
    expect(page.locator("details[open] dd").filter(has_text=MARKUP)).to_have_count(3)
    expect(page.locator("b, img[src=x]")).to_have_count(0)

    page.get_by_role("link", name="orders.us").click()
    expect(page.locator("summary")).to_have_count(1)
    fila.cli("topic", "publish", "orders", "newer", "--stream", "orders.us")
    press(page, "Reload")
    expect(page.locator("summary").first).to_contain_text("newer")

    page.get_by_role("link", name="billing").click()
    expect(page.get_by_text("Fed by")).to_have_text("Fed by orders")
    page.get_by_role("link", name="orders").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("orders")


def test_a_binding_that_is_stuck_shows_its_lag_and_its_loss(launch, page):
    fila = launch.fila()
    Queue(fila, "stuck", max_backlog=1)
    fila.cli("topic", "create", "audit", "--max-bytes", "8KiB", "--on-full", "drop")
    fila.cli("topic", "bind", "audit", "stuck")

    def overflow():
        fila.cli("topic", "publish", "audit", "x" * 1500)
        return fila.cli_json("topic", "inspect", "audit")["bindings"][0]["lost"]

    wait_for(overflow, "a loss")
    page.goto(f"{fila.url}/#/topics")
    expect(cell(row(page, "audit"), "Lost").locator(".error")).to_be_visible()
    page.get_by_role("link", name="audit").click()
    binding = row(page, "stuck")
    expect(cell(binding, "Status")).to_have_text("Filling the topic")
    lag = fila.cli_json("topic", "inspect", "audit")["bindings"][0]["lag"]
    expect(cell(binding, "Lag")).to_have_text(str(lag))
    fila.cli("queue", "update", "stuck", "--unset", "max-backlog")
    expect(cell(binding, "Status")).to_have_text("Lost records")
    expect(cell(binding, "Lag")).to_have_text("0")


def test_a_key_that_may_not_read_still_sees_the_topic(fila_with_auth, page):
    fila = fila_with_auth
    fila.cli("topic", "create", "private")
    fila.cli("topic", "publish", "private", "secret")
    key = fila.cli_json("auth", "create", "team", "--grant", "admin:private")
    page.goto(f"{fila.url}/#/topics/private")
    page.get_by_label("API key").fill(key["secret"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Latest records")).to_contain_text("consume:private")
    expect(page.get_by_text("It feeds no queue")).to_be_visible()
