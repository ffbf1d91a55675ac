"""One queue's handler, and the loop that starts its jobs."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
from dataclasses import dataclass
from typing import cast

from .. import _native
from .._waiting import wait
from ..errors import AlreadyExists, Error, Invalid, NotFound
from ..options import QueueSettings, WorkerOptions
from . import processes
from .job import Job
from .outcomes import Handler, run_async, run_plain
from .threads import Threads

# Seconds.
CLEAN_UP_TIME = 5
MAX_CONCURRENCY = 65_536


@dataclass
class Task:
    queue: str
    handler: Handler
    concurrency: int
    processes: bool
    create: QueueSettings | None
    options: WorkerOptions

    def __post_init__(self) -> None:
        if unknown := self.options.keys() - WorkerOptions.__annotations__.keys():
            raise TypeError(f"a task has no option {unknown.pop()!r}")
        if not 1 <= self.concurrency <= MAX_CONCURRENCY:
            raise Invalid(f"concurrency is {self.concurrency}, not from 1 to {MAX_CONCURRENCY}")

    async def start(self, fila: _native.Fila, shutdown: _native.Shutdown) -> _native.Worker:
        if self.create is not None:
            with contextlib.suppress(AlreadyExists):
                await wait(fila.create_queue(self.queue, self.create))
        options = {**self.options, "concurrency": self.concurrency}
        try:
            return await wait(fila.work(self.queue, options, shutdown), reads=True)
        except NotFound as error:
            raise NotFound(f"{error}, or give its task create=True") from None

    async def run(self, worker: _native.Worker) -> None:
        """Runs jobs until the native worker has ended."""
        on_loop = inspect.iscoroutinefunction(self.handler) and not self.processes
        running: dict[int, asyncio.Task[None]] = {}
        threads = self._threads()
        try:
            while notices := await wait(worker.next(), reads=True):
                for notice in notices:
                    if isinstance(notice, Job):
                        if on_loop:
                            self._spawn(notice, running)
                        else:
                            threads.start(notice)
                    elif isinstance(notice, Error):
                        raise notice
                    elif task := running.get(notice):
                        task.cancel()
        finally:
            threads.close()
            await _clean_up(list(running.values()))
            if self.processes:
                await asyncio.to_thread(threads.join)

    def _spawn(self, job: Job, running: dict[int, asyncio.Task[None]]) -> None:
        attempt = cast(_native.Attempt, job._attempt)
        number = attempt.number()

        def ended(_: object) -> None:
            # A task that is cancelled before its first step runs none of its code.
            attempt.abandon()
            del running[number]

        running[number] = asyncio.create_task(run_async(self.handler, job))
        running[number].add_done_callback(ended)

    def _threads(self) -> Threads:
        if self.processes:
            return Threads(self.queue, self.concurrency, lambda: processes.slot(self.handler))
        run = functools.partial(run_plain, self.handler)
        return Threads(self.queue, self.concurrency, lambda: contextlib.nullcontext(run))


async def _clean_up(tasks: list[asyncio.Task[None]]) -> None:
    """Gives coroutines that have been cancelled a while to end, and then cancels them again."""
    try:
        if tasks:
            await asyncio.wait(tasks, timeout=CLEAN_UP_TIME)
    finally:
        for task in tasks:
            task.cancel()
