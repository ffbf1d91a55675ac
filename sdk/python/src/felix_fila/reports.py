"""What the brokers tell of their jobs, queues, topics, keys and nodes. Times are in UTC."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from ._payloads import HasPayload
from .messages import Cause
from .options import QueueSettings

JobState = Literal[
    "delayed",
    "waiting",
    "running",
    "succeeded",
    "dead",
    "cancelled",
    "replaced",
    "expired",
    "purged",
]


@dataclass(slots=True)
class Hold:
    """One thing that holds messages back, such as `no_consumer` or `throttle`."""

    reason: str
    throttle: str | None
    messages: int


@dataclass(slots=True)
class JobReport:
    """Where a job stands. One from a listing has no holds, headers or result."""

    id: str
    state: JobState
    key: str | None
    attempt: int
    """How many attempts have begun."""
    enqueued_at: datetime
    due_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    kept_until: datetime | None
    error: str | None
    progress: float | None
    held_by: list[Hold]
    headers: dict[str, str]
    result: bytes | None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("delayed", "waiting", "running")


@dataclass(slots=True)
class ScheduleReport:
    name: str
    queue: str
    cron: str | None
    tz: str | None
    every: timedelta | None
    paused: bool
    next_runs: list[datetime]
    last_job: str | None
    runs: int
    missed: int
    """Ticks that were refused, or fell into downtime."""
    skipped: int
    """Ticks that found the last one's job unfinished."""
    error: str | None


@dataclass(slots=True)
class QueueSummary:
    name: str
    depth: int
    """Messages that are not leased, the delayed and throttled ones included."""
    in_flight: int
    delayed: int
    throttled: int
    dead_letters: int
    consumers: int
    fairness_keys: int
    oldest_age: timedelta | None
    paused: bool


@dataclass(slots=True)
class KeyReport:
    """One fairness key of a queue."""

    key: str | None
    weight: int
    depth: int
    in_flight: int


@dataclass(slots=True)
class QueueReport:
    summary: QueueSummary
    settings: QueueSettings
    """Those in force, defaults included."""
    throttles: list[str]
    paused_keys: list[str]
    largest_keys: list[KeyReport]
    fed_by: list[str]
    """The topics that are bound to it."""
    held_by: list[Hold]


@dataclass(slots=True)
class Peeked(HasPayload):
    """A message seen without leasing it."""

    id: str
    payload: bytes
    headers: dict[str, str]
    attributes: dict[str, str]
    key: str | None
    in_flight: bool
    attempts: int
    """How many have failed."""
    enqueued_at: datetime
    due_at: datetime | None
    expires_at: datetime | None
    cause: Cause | None


@dataclass(slots=True)
class ThrottleReport:
    """One throttle, across all queues."""

    name: str
    limits: list[tuple[int, timedelta]]
    by: list[str]
    cost: bool
    lease: timedelta
    """The longest that a token lasts."""
    queues: list[str]
    active_buckets: int
    buckets_at_limit: int
    waiting: int


@dataclass(slots=True)
class Trial:
    """What a script returned: the first four from `on_enqueue`, and the rest from `on_failure`."""

    key: str | None
    weight: int | None
    cost: int | None
    attributes: dict[str, str]
    verdict: Literal["retry", "dead_letter"] | None
    delay: timedelta | None


@dataclass(slots=True)
class BindingReport:
    queue: str
    stream: str | None
    position: int
    lag: int
    lag_bytes: int
    lost: int
    """Records that were trimmed or lost before it came to them."""


@dataclass(slots=True)
class TopicReport:
    name: str
    epoch: int
    streams: list[str]
    retention: timedelta
    max_bytes: int
    on_full: Literal["refuse", "drop"]
    first_position: int
    next_position: int
    records: int
    bytes: int
    stream_count: int
    oldest_at: datetime | None
    bindings: list[BindingReport]


@dataclass(slots=True)
class NewKey:
    """An API key that has just been made. The broker cannot show its secret again."""

    id: str
    secret: str = field(repr=False)


@dataclass(slots=True)
class KeySummary:
    """An API key, without its secret."""

    id: str
    name: str
    certificate: bool
    sqs: bool
    grants: list[str]
    created_at: datetime


@dataclass(slots=True)
class ScrubReport:
    """What a node has found of the messages on its disk, since it started."""

    finished: int
    percent: int | None
    healed: int
    waiting: int
    lost: int


@dataclass(slots=True)
class NodeReport:
    """A node of Fila, as the one that was asked sees it."""

    id: int
    addr: str | None
    state: str
    meta_leader: bool
    queues_kept: int
    queues_led: int
    server: str | None
    level: int | None
    scrub: ScrubReport | None
    error: str | None


@dataclass(slots=True)
class BrokerLoad:
    """What a Felix broker reported, `age` ago."""

    age: timedelta
    uptime: timedelta
    connections: int
    streams: int
    subscribers: int
    published: int
    dropped: int


@dataclass(slots=True)
class BrokerReport:
    """A Felix broker that reports to Fila."""

    addr: str
    external_addr: str | None
    version: str
    load: BrokerLoad | None


@dataclass(slots=True)
class StreamStats:
    name: str
    epoch: int
    events: int
    retained: int
    subscribers: int
    policy: str


@dataclass(slots=True)
class SubscriberStats:
    id: int
    connection: int
    lane: int
    pattern: str
    delivered: int
    backlog: int
    backlog_bytes: int
    dropped: int


@dataclass(slots=True)
class CacheStats:
    entries: int
    bytes: int
    hits: int
    misses: int
    evicted: int


@dataclass(slots=True)
class Stats:
    """A Felix broker at one moment. Counts of events run from its start."""

    connections: int
    stream_count: int
    subscriber_count: int
    published: int
    delivered: int
    shed: int
    dropped_at_queue: int
    dropped_at_lane: int
    ingress_bytes: int
    event_bytes: int
    cache: CacheStats
    streams: list[StreamStats]
    """Up to 1,000, those with the most events first."""
    subscribers: list[SubscriberStats]
    """Up to 1,000, those furthest behind first."""
