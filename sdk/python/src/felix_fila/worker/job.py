"""What a task is given."""

from __future__ import annotations

from collections.abc import Awaitable, Generator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from ..errors import PayloadError, UnreadableJob
from ..messages import Message
from ..options import Span


class Attempt(Protocol):
    """The worker's side of a job: the native module's, or a pipe from a child process to that."""

    def should_stop(self) -> bool: ...
    def is_cancelled(self) -> bool: ...
    def set_progress(self, done: float) -> None: ...
    def set_cost(self, cost: int) -> None: ...
    def succeed(self, result: bytes | None) -> None: ...
    def retry(self, reason: str, after: Span | None) -> None: ...
    def hold(self, reason: str, time: Span, throttle: str | None) -> None: ...
    def dead_letter(self, reason: str) -> None: ...
    def abandon(self) -> None: ...


class _Done:
    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


@dataclass(slots=True)
class Job(Message):
    """One attempt at a job. If `text` or `json` cannot read it, it becomes a dead letter."""

    _unreadable: ClassVar[type[PayloadError]] = UnreadableJob
    queue: str
    _attempt: Attempt = field(repr=False, compare=False)

    def progress(self, done: float) -> Awaitable[None]:
        """Reports how much is done, from 0 to 1. It never waits, so awaiting it is optional."""
        self._attempt.set_progress(done)
        return _Done()

    def set_cost(self, cost: int) -> None:
        """What the job really cost, if it succeeds, for the queue's cost throttles."""
        self._attempt.set_cost(cost)

    @property
    def should_stop(self) -> bool:
        """It is cancelled, its lease is lost, or the worker is interrupted.

        An `async` task is cancelled then, and a process is killed. A thread must ask.
        """
        return self._attempt.should_stop()

    @property
    def is_cancelled(self) -> bool:
        """Someone cancelled it, so it is not run again whatever its task does."""
        return self._attempt.is_cancelled()
