"""What subscribers, readers and consumers get."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from ._native import Request
from ._payloads import HasPayload

Reason = Literal["nack", "lease_expired", "ttl_expired"]


class Position(NamedTuple):
    """A place in a stream of Felix. Numbers count from 1 within an epoch, a life of the stream."""

    epoch: int
    seq: int


@dataclass(slots=True)
class Event(HasPayload):
    """One event of a stream. It is a request if it has a `reply_to`."""

    stream: str
    payload: bytes
    headers: dict[str, str]
    epoch: int
    seq: int
    reply_to: str | None
    _request: Request | None = field(default=None, repr=False, compare=False)

    @property
    def position(self) -> Position:
        return Position(self.epoch, self.seq)


@dataclass(slots=True)
class Gap:
    """Events or records that will not come, at the place where they would have."""

    missed: int | None
    """How many. `None` means any number, as after a restart."""
    stream: str | None
    """Their stream. `None` means any of a pattern or a topic."""
    epoch: int | None
    seq: int | None
    """With `epoch`, the place of the first, if they were counted in one stream."""


@dataclass(slots=True)
class Record(HasPayload):
    """One record of a topic. `position` is its place in the topic, and `seq` in its stream."""

    position: int
    stream: str
    seq: int
    time: datetime
    key: str | None
    headers: dict[str, str]
    payload: bytes


@dataclass(slots=True)
class Published:
    """A record that is on disk."""

    position: int
    seq: int
    duplicate: bool
    """Its idempotency key was seen before: nothing was added, and this is the first's place."""


@dataclass(slots=True)
class Cause:
    """Why a message is a dead letter."""

    reason: Reason
    attempts: int
    at: datetime
    error: str | None


@dataclass(slots=True)
class Message(HasPayload):
    """One attempt at a message of a queue."""

    id: str
    """The same on every attempt."""
    payload: bytes
    headers: dict[str, str]
    key: str | None
    """Its fairness key."""
    attempt: int
    """From 1."""
    enqueued_at: datetime
    delivered_at: datetime
    lease_duration: timedelta
    cause: Cause | None
    """Set if it comes from a dead-letter queue."""
