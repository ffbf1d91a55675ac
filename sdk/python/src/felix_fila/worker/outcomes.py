"""Calls a task, and turns its return or its exception into the job's outcome."""

from __future__ import annotations

import asyncio
import inspect
import logging
import sys
import traceback
from collections.abc import Callable
from typing import Any

from .. import _trace
from .._payloads import encode_result
from ..errors import DeadLetter, HoldKey, HoldThrottle, Invalid, Retry
from .job import Job
from .logs import log

Handler = Callable[[Job], Any]

CHOICES = (Retry, HoldKey, HoldThrottle, DeadLetter)
# What the broker keeps of an error.
ERROR_BYTES = 1024


async def run_async(handler: Handler, job: Job) -> None:
    try:
        with _trace.span(job):
            result = await handler(job)
        _succeed(job, result)
    except BaseException as error:
        _fail(job, error)


def run_plain(handler: Handler, job: Job) -> None:
    try:
        with _trace.span(job):
            result = handler(job)
            # As from an `async` task in a process, or under a decorator that is not `async`.
            if inspect.iscoroutine(result):
                result = asyncio.run(result)
        _succeed(job, result)
    except BaseException as error:
        _fail(job, error)


def _succeed(job: Job, result: object) -> None:
    job._attempt.succeed(None if result is None else encode_result(result))


def _fail(job: Job, error: BaseException) -> None:
    attempt = job._attempt
    if isinstance(error, asyncio.CancelledError) and attempt.should_stop():
        return attempt.abandon()
    reason, choice = describe(error), _choice(error)
    if not isinstance(choice, HoldKey | HoldThrottle):
        level = logging.INFO if isinstance(choice, Retry) else logging.ERROR
        log.log(
            level, "job %s of %s failed attempt %d", job.id, job.queue, job.attempt, exc_info=error
        )
    try:
        match choice:
            case HoldKey():
                attempt.hold(reason, choice.time, None)
            case HoldThrottle():
                attempt.hold(reason, choice.time, choice.name)
            case DeadLetter():
                attempt.dead_letter(reason)
            case _:
                attempt.retry(reason, choice.after if isinstance(choice, Retry) else None)
    except (Invalid, TypeError) as mistake:
        # The exception asked for something that cannot be, such as a negative time.
        attempt.retry(describe(mistake), None)


def _choice(error: BaseException) -> BaseException:
    """What decides the outcome. Of a task group's exceptions, the first that chooses one does."""
    if sys.version_info >= (3, 11) and isinstance(error, BaseExceptionGroup):  # noqa: F821
        choices = map(_choice, error.exceptions)
        return next((choice for choice in choices if isinstance(choice, CHOICES)), error)
    return error


def describe(error: BaseException) -> str:
    """Its traceback. One that is too long keeps the last frames, and the start of the message."""
    # The first frame is this module's.
    frames = error.__traceback__ and error.__traceback__.tb_next
    report = traceback.TracebackException(type(error), error, frames, compact=True)
    whole = _bytes("".join(report.format()).rstrip())
    if len(whole) > ERROR_BYTES:
        message = _bytes("".join(report.format_exception_only()).rstrip())[: ERROR_BYTES // 2]
        stack = _bytes("".join(report.stack.format()))
        whole = b"..." + stack[-(ERROR_BYTES - 3 - len(message)) :] + message
    return whole.decode(errors="ignore")


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
