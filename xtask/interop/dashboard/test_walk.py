"""An operator finds what is wrong, and puts it right."""

import re

from playwright.sync_api import expect

from dashboard.scene import Queue, cell, follow, press, row

SOME_RATE = re.compile(r"^(?!0/s)\d.*/s$")


def test_from_the_first_page_to_a_redriven_message(launch, page):
    fila = launch.fila()
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(fila.url)
    expect(page.get_by_text("No queues yet")).to_be_visible()

    queue = Queue(fila, "emails")
    queue.fill("acme", 3)
    for error in ["mailbox full", "mailbox full", "no such user"]:
        queue.fail_next(error)
    Queue(fila, "reports").fill("acme", 2)
    stalled = page.get_by_role("row").nth(1)
    expect(stalled).to_contain_text(re.compile("reports.*Stalled.*No consumer is connected"))

    page.get_by_role("link", name="All from emails").click()
    expect(cell(row(page, "Nacked: mailbox full"), "Share")).to_have_text("67%")
    first = page.locator("details").first
    first.click()
    expect(first.locator("pre")).to_have_text("job 0")
    message_id = first.locator("code").first.inner_text()

    press(page, "Redrive…")
    page.get_by_label("How many").fill("1")
    press(page, "Redrive")
    expect(page.get_by_role("status")).to_have_text("Moved 1 message back to emails.")
    expect(page.locator("details")).to_have_count(2)
    follow(page, "Messages")
    expect(page.locator("summary")).to_contain_text([message_id])
    leased = queue.lease()
    assert (leased["id"], leased["attempt"]) == (message_id, 1)

    follow(page, "Settings")
    expect(page.locator("dt:has-text('Visibility timeout') + dd")).to_have_text("1 h")
    assert all(url.startswith(f"{fila.url}/") for url in requested)


def test_charts_and_shares_follow_the_traffic(fila, page):
    queue = Queue(fila, "shared")
    page.goto(queue.page_url)
    rates = page.get_by_role("figure").filter(has_text="Rates")
    expect(rates.locator(".enqueued dd")).to_have_text("0/s")

    queue.fill("noisy", 53)
    queue.fill("quiet", 1)
    expect(rates.locator(".enqueued dd")).to_have_text(SOME_RATE)
    expect(page.locator(".depth dd")).to_have_text("54")
    for message in queue.post("lease", count=4)["messages"]:
        queue.post("ack", token=message["token"])
    expect(cell(row(page, "quiet"), "Share of deliveries")).to_have_text("25%")
    expect(cell(row(page, "noisy"), "Share of deliveries")).to_have_text("75%")
    expect(cell(row(page, "noisy"), "Share of backlog")).to_have_text("100%")

    # The left edge of a chart is the first reading, when the queue was empty.
    rates.locator(".plot").hover(position={"x": 0, "y": 50})
    expect(page.locator(".depth dd")).to_have_text("0")


def test_a_throttle_at_its_limit_is_named_as_the_cause(fila, page):
    throttle = {"name": "smtp", "limits": [{"count": 1, "window_ms": 3_600_000}]}
    queue = Queue(fila, "paced", throttles=[throttle])
    queue.fill("acme", 4)
    queue.lease()
    # Until the first token has run out, which is later on a slow disk, it may yet be given back.
    queue.post("lease", wait_ms=3000)
    page.goto(queue.page_url)
    expect(page.get_by_label("Why")).to_contain_text("Throttle smtp holds 3 messages")
    follow(page, "Throttles")
    expect(cell(row(page, "smtp"), "Status")).to_have_text("At its limit1 per 1 h")
    expect(cell(row(page, "smtp"), "Messages held")).to_have_text("3")


def test_pausing_and_purging_a_tenant_leaves_the_others_alone(fila, page):
    queue = Queue(fila, "mixed")
    queue.fill("noisy", 5)
    queue.fill("quiet", 2)
    page.goto(queue.page_url)
    press(page, "Pause noisy in mixed")
    expect(row(page, "noisy")).to_contain_text("Paused")
    assert (queue.inspect()["paused"], queue.inspect()["paused_keys"]) == (False, ["noisy"])

    press(page, "Purge noisy in mixed")
    page.get_by_label("Type mixed to confirm").fill("yes")
    press(page, "Purge")
    expect(page.get_by_role("dialog")).to_contain_text("Nothing was deleted")
    assert queue.inspect()["depth"] == 7
    page.get_by_label("Type mixed to confirm").fill("mixed")
    press(page, "Purge")
    expect(page.get_by_role("status")).to_have_text("Purged 5 messages.")
    assert queue.inspect()["depth"] == 2

    press(page, "Resume noisy in mixed")
    expect(page.get_by_role("status")).to_have_text("Resumed noisy in mixed.")
    assert queue.inspect()["paused_keys"] == []


def test_messages_are_peeked_in_pages_and_by_tenant(fila, page):
    queue = Queue(fila, "long")
    queue.fill("a/b", 60)
    queue.post("messages", payload_base64="/wAQ")
    page.goto(f"{queue.page_url}/messages")
    expect(page.locator("details")).to_have_count(50)
    press(page, "Newer")
    expect(page.locator("details")).to_have_count(11)
    expect(page.locator("summary").last).to_contain_text("ff 00 10")
    follow(page, "Overview")
    page.get_by_role("link", name="a/b").click()
    press(page, "Newer")
    expect(page.locator("details")).to_have_count(10)
    assert queue.inspect()["in_flight"] == 0


def test_the_runtime_store_is_edited(fila, page):
    page.goto(f"{fila.url}/#/store")
    press(page, "Add a key…")
    page.get_by_label("Key", exact=True).fill("plan/acme?")
    page.get_by_role("textbox", name="Value").fill("x" * 70_000)
    press(page, "Save")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("65536")
    page.get_by_role("textbox", name="Value").fill("gold")
    press(page, "Save")
    press(page, "Edit plan/acme?")
    expect(page.get_by_role("textbox", name="Value")).to_have_value("gold")
    page.get_by_role("textbox", name="Value").fill("two\nlines")
    press(page, "Save")
    expect(row(page, "plan/acme?")).to_contain_text("two lines")
    assert fila.cli("config", "get", "plan/acme?") == "two\nlines\n"
    press(page, "Delete plan/acme?")
    press(page, "Delete")
    expect(page.get_by_text("The runtime store is empty")).to_be_visible()
