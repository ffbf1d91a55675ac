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
from ..errors import AlreadyExists, Error, NotFound
from ..options import QueueSettings, WorkerOptions
from . import processes
from .job import Job
from .outcomes import Handler, run_async, run_plain
from .threads import Threads


@dataclass
class Task:
    queue: str
    handler: Handler
    concurrency: int
    processes: bool
    create: QueueSettings | None
    options: WorkerOptions

    async def start(self, fila: _native.Fila, shutdown: _native.Shutdown) -> _native.Worker:
        if self.create is not None:
            with contextlib.suppress(AlreadyExists):
                await wait(fila.create_queue(self.queue, self.create))
        options = {**self.options, "concurrency": self.concurrency}
        try:
            return await wait(fila.work(self.queue, options, shutdown), reads=True)
        except NotFound as error:
            advice = f"run `fila queue create {self.queue}`, or give its task create=True"
            raise NotFound(f"{error}: {advice}") from None

    async def run(self, worker: _native.Worker) -> None:
        """Runs jobs until the native worker has ended."""
        on_loop = inspect.iscoroutinefunction(self.handler) and not self.processes
        running: dict[int, asyncio.Task[None]] = {}
        with contextlib.closing(self._threads()) as threads:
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
                for task in running.values():
                    task.cancel()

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
