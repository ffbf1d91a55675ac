"""Following and steering a job, and the schedules that make jobs."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any

from . import _native
from ._payloads import encode, parse_json
from ._waiting import seconds
from .errors import JobFailed, PayloadError, TimedOut
from .modes import Handle, Mode, operation
from .options import ScheduleTerms, Span
from .reports import JobReport, ScheduleReport

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Seconds past a timeout that the broker has to answer.
ANSWER_TIME = 1


class JobHandle(Handle[Mode]):
    """One job. After it has ended, it is known for as long as its outcome is kept."""

    def __init__(
        self, mode: type[Mode], fila: _native.Fila, queue: str, id: str, duplicate: bool = False
    ) -> None:
        self._mode = mode
        self._fila = fila
        self.queue = queue
        self.id = id
        self.duplicate = duplicate
        """Its enqueue repeated an idempotency key, so nothing was added and this is the first."""

    def __repr__(self) -> str:
        return f"JobHandle(queue={self.queue!r}, id={self.id!r})"

    @operation
    async def result(self, timeout: Span | None = None) -> Any:
        """Waits for the value that its task returned. Raises `JobFailed` or `TimedOut`."""
        if (result := await self._result(timeout)) is None:
            return None
        return parse_json(result, PayloadError, "the result is not JSON, so use result_bytes()")

    @operation
    async def result_bytes(self, timeout: Span | None = None) -> bytes | None:
        """As `result`, for a task that returns bytes."""
        return await self._result(timeout)

    async def _result(self, timeout: Span | None) -> bytes | None:
        report = await self._ended(timeout)
        if report.state != "succeeded":
            raise JobFailed(report)
        return report.result

    @operation
    async def wait(self, timeout: Span | None = None) -> JobReport:
        """Waits until it has ended, in any way. Raises `TimedOut`."""
        return await self._ended(timeout)

    async def _ended(self, timeout: Span | None) -> JobReport:
        call, limit = self._fila.wait_job(self.queue, self.id, timeout), seconds(timeout)
        try:
            report = await self._wait(call, None if limit is None else limit + ANSWER_TIME)
        except TimeoutError:
            raise TimedOut(f"Fila has not said in {limit} s how job {self.id} stands") from None
        if not report.has_ended:
            raise TimedOut(f"job {self.id} is still {report.state}")
        return report

    @operation
    async def get(self) -> JobReport:
        """Where it stands now, with its progress."""
        return await self._wait(self._fila.get_job(self.queue, self.id))

    @operation
    async def cancel(self) -> JobReport:
        """Removes it if it waits, and tells its worker if it runs."""
        return await self._wait(self._fila.cancel_job(self.queue, self.id))

    @operation
    async def redrive(self) -> JobReport:
        """Moves it from the dead letters back to its queue."""
        return await self._wait(self._fila.redrive_job(self.queue, self.id))

    @operation
    async def reschedule(
        self, *, delay: Span | None = None, at: datetime | None = None
    ) -> JobReport:
        """Gives it another time, unless it is running or has ended."""
        return await self._wait(self._fila.reschedule_job(self.queue, self.id, delay, at))


class Schedule(Handle[Mode]):
    """One schedule of a queue, which need not exist yet."""

    def __init__(self, mode: type[Mode], fila: _native.Fila, queue: str, name: str) -> None:
        self._mode = mode
        self._fila = fila
        self.queue = queue
        self.name = name

    @operation
    async def create(self, **terms: Unpack[ScheduleTerms]) -> ScheduleReport:
        return await self._wait(self._fila.create_schedule(self.queue, self.name, _encoded(terms)))

    @operation
    async def update(self, **terms: Unpack[ScheduleTerms]) -> ScheduleReport:
        """Changes the terms that are given, and no others."""
        return await self._wait(self._fila.update_schedule(self.queue, self.name, _encoded(terms)))

    @operation
    async def get(self) -> ScheduleReport:
        return await self._wait(self._fila.get_schedule(self.queue, self.name))

    @operation
    async def pause(self) -> ScheduleReport:
        return await self._wait(self._fila.pause_schedule(self.queue, self.name))

    @operation
    async def resume(self) -> ScheduleReport:
        """Starts its ticks again, from now."""
        return await self._wait(self._fila.resume_schedule(self.queue, self.name))

    @operation
    async def run(self) -> JobHandle[Mode]:
        """Enqueues its message now. The outcome is kept only if the queue keeps results."""
        id = await self._wait(self._fila.run_schedule(self.queue, self.name))
        return JobHandle(self._mode, self._fila, self.queue, id)

    @operation
    async def delete(self) -> None:
        """Deletes it. Its jobs stay."""
        await self._wait(self._fila.delete_schedule(self.queue, self.name))


def _encoded(terms: ScheduleTerms) -> ScheduleTerms:
    payload = terms.get("payload")
    return terms if payload is None else {**terms, "payload": encode(payload)}
