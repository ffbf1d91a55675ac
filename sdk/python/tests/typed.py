"""Checked by mypy and never run: each operation has the type of its client's mode."""

from typing import Any

from typing_extensions import assert_type

import felix_fila
from felix_fila import Async, Blocking, Delivery, Event, Gap, JobHandle


def blocking(client: felix_fila.Client) -> None:
    job = assert_type(client.enqueue("exports", {"a": 1}, key="acme"), JobHandle[Blocking])
    assert_type(job.result_bytes(timeout=1), bytes | None)
    assert_type(client.cache.get("a"), bytes | None)
    with client.subscribe("prices.*") as prices:
        assert_type(prices.cursor, str | None)
        for item in prices:
            assert_type(item, Event | Gap)
    for delivery in client.consume("exports"):
        assert_type(delivery, Delivery[Blocking]).ack()
    client.enqueue("exports", dely=1)  # type: ignore[call-arg]
    client.enqueue("exports", delay="1s")  # type: ignore[arg-type]


async def awaited() -> None:
    async with felix_fila.connect() as client:
        job = assert_type(await client.enqueue("exports"), JobHandle[Async])
        assert_type(await job.result(), Any)
        async for item in client.subscribe("prices.*"):
            assert_type(item, Event | Gap)
        for delivery in await client.lease("exports"):
            await delivery.ack()
        with client.subscribe("prices.*"):  # type: ignore[misc]
            pass
        client.publish("prices.eur", "1.08")  # type: ignore[unused-coroutine]
