"""Runs a task's jobs in a child process, one at a time, so that a crash costs only that attempt."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, cast

from ..errors import Invalid
from . import logs
from .job import Attempt, Job
from .logs import log
from .outcomes import Handler, describe, run_plain

# Seconds between two looks at whether a running job should stop.
CHECK = 0.05
# Seconds that an idle process has to run its exit hooks.
EXIT_TIME = 5
SIGNALS = (signal.SIGINT, signal.SIGTERM)
# The calls of an `Attempt` after which a job goes on.
REPORTS = ("set_progress", "set_cost")


@contextlib.contextmanager
def slot(handler: Handler) -> Iterator[Callable[[Job], None]]:
    child = Child(handler)
    try:
        yield child.run
    finally:
        child.close()


class Child:
    """A process that starts with the first job, and again after it has died."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._running: tuple[BaseProcess, Connection] | None = None

    def run(self, job: Job) -> None:
        attempt = job._attempt
        try:
            process, pipe = self._start()
            pipe.send(dataclasses.replace(job, _attempt=cast(Attempt, None)))
            while not attempt.should_stop():
                if pipe.poll(CHECK):
                    call, arguments = pipe.recv()
                    getattr(attempt, call)(*arguments)
                    if call not in REPORTS:
                        return
                elif not process.is_alive():
                    raise EOFError
        except (EOFError, ConnectionError):
            reason = f"the task's process {_ending(self.kill())}"
            log.error("job %s of %s failed attempt %d: %s", job.id, job.queue, job.attempt, reason)
            attempt.retry(reason, None)
        except (OSError, Invalid, TypeError) as error:
            self.kill()
            log.exception("job %s of %s failed attempt %d", job.id, job.queue, job.attempt)
            attempt.retry(describe(error), None)
        self.kill()

    def close(self) -> None:
        if self._running:
            process, pipe = self._running
            pipe.close()
            process.join(EXIT_TIME)
        self.kill()

    def kill(self) -> int | None:
        """Ends the process and what it started, and gives its exit code."""
        if not self._running:
            return None
        (process, pipe), self._running = self._running, None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(cast(int, process.pid), signal.SIGKILL)
        process.kill()
        process.join()
        pipe.close()
        return process.exitcode

    def _start(self) -> tuple[BaseProcess, Connection]:
        if self._running and not self._running[0].is_alive():
            self.kill()
        if not self._running:
            # Not a fork, which would copy the other threads' locks.
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            # It inherits this thread's mask, which holds signals back while it imports its task.
            # Starting the tracker would undo that.
            resource_tracker.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
            with theirs:
                level = logging.getLogger().level
                process = context.Process(target=_serve, args=(self._handler, theirs, level))
                process.start()
            self._running = process, ours
        return self._running


def _ending(code: int | None) -> str:
    return f"was killed by signal {-code}" if code and code < 0 else f"exited with {code}"


class _Parent:
    """The child's `Attempt`. The parent kills a job that should stop, so it never has to."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._sending = threading.Lock()

    def should_stop(self) -> bool:
        return False

    is_cancelled = should_stop

    def __getattr__(self, call: str) -> Callable[..., None]:
        def send(*arguments: Any) -> None:
            # The process may be killed before it would flush them.
            sys.stdout.flush()
            sys.stderr.flush()
            with self._sending:
                self._pipe.send((call, arguments))

        return send


def _serve(handler: Handler, pipe: Connection, log_level: int) -> None:
    logs.configure(log_level)
    # Signals are the parent's to act on, even those that a supervisor sends to every process.
    os.setpgid(0, 0)
    for number in SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    threading.Thread(target=_follow_parent, daemon=True).start()
    parent = cast(Attempt, _Parent(pipe))
    with contextlib.suppress(EOFError):
        while True:
            job: Job = pipe.recv()
            job._attempt = parent
            run_plain(handler, job)


def _follow_parent() -> None:
    cast(BaseProcess, multiprocessing.parent_process()).join()
    os.killpg(0, signal.SIGKILL)
