"""The threads of one task. They start when needed, and never keep the program from exiting."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

from .job import Job

# Gives a thread the function with which it runs its jobs.
Slot = Callable[[], AbstractContextManager[Callable[[Job], None]]]


class Threads:
    def __init__(self, name: str, limit: int, slot: Slot) -> None:
        self._name = name
        self._limit = limit
        self._slot = slot
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._threads: list[threading.Thread] = []

    def start(self, job: Job) -> None:
        self._jobs.put(job)
        if len(self._threads) < self._limit and not self._idle.acquire(blocking=False):
            name = f"{self._name}-{len(self._threads)}"
            self._threads.append(threading.Thread(target=self._run, name=name, daemon=True))
            self._threads[-1].start()

    def close(self) -> None:
        """Each thread ends when it has no job."""
        for _ in self._threads:
            self._jobs.put(None)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _run(self) -> None:
        with self._slot() as run:
            while job := self._jobs.get():
                try:
                    if not job.should_stop:
                        run(job)
                finally:
                    job._attempt.abandon()
                if len(self._threads) < self._limit:
                    self._idle.release()
