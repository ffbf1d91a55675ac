"""An operator finds a job and steers it, and manages a queue's schedules."""

from playwright.sync_api import expect

from dashboard.scene import Queue, cell, follow, press, row


def fact(page, name):
    return page.locator(f"dt:has-text('{name}') + dd")


def test_a_job_is_found_followed_and_steered(fila, page):
    queue = Queue(fila, "exports", keep_results_ms=3_600_000)
    job = queue.post("messages", payload="x", fairness_key="acme", headers={"order": "<b>7"})["id"]
    later = queue.post("messages", payload="y", delay_ms=3_600_000)["id"]
    page.goto(queue.page_url)
    follow(page, "Jobs")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Header").fill("order=<b>7")
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=job).click()
    expect(page.get_by_label("Why it waits")).to_have_text("No consumer is connected")

    queue.fail_next("no such table")
    expect(fact(page, "Last error")).to_have_text("no such table")
    press(page, "Redrive")
    token = queue.lease()["token"]
    queue.post("extend", token=token, lease_ms=3_600_000, progress=0.4)
    expect(fact(page, "Progress")).to_have_text("40%")
    queue.post("ack", token=token, result="<i>30 rows")
    expect(fact(page, "Result")).to_have_text("<i>30 rows")

    page.get_by_role("link", name="All jobs of exports").click()
    page.get_by_label("State").select_option("delayed")
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Id", exact=True).fill(later)
    press(page, "Search")
    press(page, "Reschedule…")
    press(page, "Reschedule")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Waiting")
    press(page, "Cancel job…")
    press(page, "Cancel job")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Cancelled")
    assert queue.inspect()["depth"] == 0


def test_a_schedule_is_added_run_paused_and_deleted(fila, page):
    queue = Queue(fila, "digests")
    page.goto(f"{queue.page_url}/schedules")
    press(page, "Add a schedule…")
    page.get_by_label("Name").fill("yearly")
    page.get_by_label("Payload").fill("report")
    page.get_by_label("Cron expression").fill("0 25 * * *")
    press(page, "Add")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Cron")
    page.get_by_label("Cron expression").fill("0 0 29 2 *")
    press(page, "Add")
    press(page, "Run yearly now")
    assert queue.lease()["payload"] == "report"
    press(page, "Pause yearly")
    expect(cell(row(page, "yearly"), "Next run")).to_have_text("Paused")
    press(page, "Delete yearly")
    press(page, "Delete")
    expect(page.get_by_text("No schedules")).to_be_visible()


def test_a_tenants_wait_and_share_of_cost_are_shown(fila, page):
    queue = Queue(fila, "models", share_by="cost")
    for key, cost in [("small", 1), ("large", 3)]:
        queue.post("messages", payload="x", fairness_key=key, cost=cost)
        queue.post("ack", token=queue.lease()["token"])
    page.goto(queue.page_url)
    expect(cell(row(page, "large"), "Share of cost")).to_have_text("75%")
    expect(cell(row(page, "large"), "Wait")).to_contain_text("s")


def test_a_chart_begins_before_the_page_was_opened(fila, page):
    queue = Queue(fila, "earlier")
    queue.fill("acme", 7)
    while not queue.http.get("/v1/history?queue=earlier").json()["items"]:
        page.wait_for_timeout(200)
    queue.post("purge")
    page.goto(queue.page_url)
    expect(page.locator(".depth dd")).to_have_text("0")
    page.locator(".plot").first.hover(position={"x": 0, "y": 50})
    expect(page.locator(".depth dd")).to_have_text("7")
