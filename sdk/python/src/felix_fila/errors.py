"""What a call raises, and what a task raises to choose what becomes of its job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .options import Span
    from .reports import JobReport


class Error(Exception):
    """Any failure of this package's calls."""


class Refused(Error):
    """The call had no effect. Its subclasses give the usual reasons."""


class Invalid(Refused, ValueError):
    """A name or a value is not allowed, or is over its limit."""


class NotFound(Refused, LookupError):
    """The queue, topic, job, schedule, throttle or key does not exist."""


class AlreadyExists(Refused):
    """The queue, topic, binding, schedule or key exists."""


class Conflict(Refused):
    """A throttle of the same name is in force with another key."""


class WrongState(Refused):
    """The job's state does not allow it, as when it has ended before a cancel."""


class Full(Refused):
    """A backlog, a topic, the disk or the broker has no room. It may have later."""


class ScriptFailed(Refused):
    """A Lua hook does not compile, or failed."""


class Unauthenticated(Refused):
    """The API key or certificate is missing, wrong or revoked."""


class Denied(Refused):
    """The key lacks a grant, which the message names."""


class NoResponders(Refused):
    """Nobody subscribes to the stream of a request."""


class LeaseLost(Refused):
    """The lease ran out or was taken back, and another consumer may have the message."""


class JobCancelled(Refused):
    """The job was cancelled before it was settled."""


class Unavailable(Error, ConnectionError):
    """No broker could be reached, or none took the call in time. It had no effect."""


class OutcomeUnknown(Error):
    """The call was sent and no answer came, so it may have had its effect."""


class TimedOut(Error, TimeoutError):
    """A reply or a result did not come in time. The work may yet be done."""


class PayloadError(Error, ValueError):
    """A payload or a result is not the text or the JSON that was asked for."""


class JobFailed(Error):
    """A job ended without succeeding. `report` says how, and has its last error."""

    def __init__(self, report: JobReport) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        ended = f"job {self.report.id} is {self.report.state}"
        return f"{ended}: {self.report.error}" if self.report.error else ended


class BatchFailed(Error):
    """Part of a batch was not confirmed. `results` has each item's result or `Error`, in order."""

    def __init__(self, results: Sequence[object]) -> None:
        super().__init__(results)
        self.results = results

    def __str__(self) -> str:
        errors = [result for result in self.results if isinstance(result, Error)]
        return f"{len(errors)} of {len(self.results)} failed, the first because {errors[0]}"


class Retry(Exception):
    """Fails the attempt, and has the next one wait for `after` instead of the queue's backoff."""

    def __init__(self, reason: object = "", after: Span | None = None) -> None:
        super().__init__(reason)
        self.after = after


class HoldKey(Exception):
    """Returns the job at no attempt's cost, and delivers nothing of its key for up to an hour."""

    def __init__(self, time: Span) -> None:
        super().__init__(time)
        self.time = time


class HoldThrottle(Exception):
    """As `HoldKey`, for the job's bucket of a throttle, in every queue."""

    def __init__(self, name: str, time: Span) -> None:
        super().__init__(name, time)
        self.name = name
        self.time = time


class DeadLetter(Exception):
    """No retry can succeed: the job becomes a dead letter at once."""


class UnreadableJob(PayloadError, DeadLetter):
    """A job's own payload cannot be read, which no retry would change."""
