"""Empty jobs, for `felix-fila worker`."""

import os

from progress import finish

import felix_fila

app = felix_fila.App()


def plain(job: felix_fila.Job) -> None:
    finish()


async def coroutine(job: felix_fila.Job) -> None:
    finish()


handler = plain if os.environ["BENCH_THREADS"] == "true" else coroutine
app.task("jobs-0", concurrency=int(os.environ["BENCH_CONCURRENCY"]))(handler)
