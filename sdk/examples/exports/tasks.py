"""The worker of a site that makes exports. Run it beside `web.py`:

fila serve &
felix-fila worker tasks:app
"""

import asyncio

import felix_fila

MONTHS = 12

app = felix_fila.App()


@app.task("exports", concurrency=2, create=True)
async def export(job: felix_fila.Job) -> str:
    """Tenants take turns at the two slots, however many exports each has asked for."""
    year = job.json()["year"]
    if year < 2000:
        raise felix_fila.DeadLetter(f"there are no books for {year}")
    rows = ["month,orders"]
    for month in range(1, MONTHS + 1):
        rows.append(f"{year}-{month:02},{await count_orders(year, month)}")
        await job.progress(month / MONTHS)
    return "\n".join(rows)


async def count_orders(year: int, month: int) -> int:
    """A slow query would be here."""
    await asyncio.sleep(0.25)
    return (year * month) % 97
