"""Putting a broker into a state worth looking at, and finding things on the page."""

from typing import Any

from playwright.sync_api import Locator, Page

from support.broker import Fila

MARKUP = '"><img src=x onerror=alert(1)><b>bold</b>&amp;'


class Queue:
    """A new queue, in which one failure is enough for a dead letter and no lease runs out."""

    def __init__(self, fila: Fila, name: str, **settings: Any) -> None:
        self.http, self.path = fila.http(), f"/v1/queues/{name}"
        self.page_url = f"{fila.url}/#/queues/{name}"
        settings = {"max_attempts": 1, "visibility_timeout_ms": 3_600_000} | settings
        self.http.post("/v1/queues", json={"queue": name, "settings": settings}).raise_for_status()

    def post(self, route: str, **body: Any) -> Any:
        response = self.http.post(f"{self.path}/{route}", json=body).raise_for_status()
        return response.json() if response.content else None

    def inspect(self) -> Any:
        return self.http.get(self.path).raise_for_status().json()

    def fill(self, key: str, count: int) -> None:
        messages = [{"payload": f"job {n}", "fairness_key": key} for n in range(count)]
        self.post("messages/batch", messages=messages)

    def lease(self) -> Any:
        return self.post("lease", wait_ms=30_000)["messages"][0]

    def fail_next(self, error: str) -> None:
        self.post("nack", token=self.lease()["token"], error=error)


def row(page: Page, text: str) -> Locator:
    return page.get_by_role("row").filter(has_text=text)


def cell(row: Locator, title: str) -> Locator:
    return row.locator(f'[data-title="{title}"]')


def press(within: Page | Locator, name: str) -> None:
    within.get_by_role("button", name=name, exact=True).click()


def follow(page: Page, name: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=name).click()
