"""The keyword options of the calls. `None` is the same as leaving one out, unless it says so."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

from .messages import Position, Reason

Span: TypeAlias = float | timedelta
"""Seconds, or a `timedelta`."""
Payload: TypeAlias = (
    bytes
    | bytearray
    | memoryview
    | str
    | Mapping[str, Any]
    | list[Any]
    | tuple[Any, ...]
    | float
    | None
)
"""Bytes are sent as they are, text as UTF-8, and the rest as JSON."""
Origin: TypeAlias = Literal["earliest", "latest"] | int | datetime
"""Where in a topic to start: at either end, at a position, or at a time."""
Path: TypeAlias = str | PathLike[str]


@dataclass(slots=True)
class Throttle:
    """A named rate limit on deliveries. One name is one limit, across queues and workers.

    Throttle("smtp", [(100, 1), (10_000, 3600)], by=["key"])
    """

    name: str
    limits: Sequence[tuple[int, Span]]
    """At most so many in any such time. They all hold at once."""
    _: KW_ONLY
    by: Sequence[str] = ()
    """What has a bucket of its own: each `key`, `header:NAME` or `attribute:NAME`."""
    skip_missing: bool = False
    """Whether a message that lacks one of those goes unthrottled."""
    cost: bool = False
    """Whether the limits count the messages' costs, not deliveries."""


class Reconnect(TypedDict, total=False):
    """How long to try to get a connection to Felix back."""

    attempts: int
    backoff: Span
    max_backoff: Span
    deadline: Span


class ClientOptions(TypedDict, total=False):
    """Where the brokers are, and who the client is. Each goes over its variable."""

    felix: str | None
    """`HOST:PORT`, or several with commas between. `FELIX_ADDR`, or else `localhost:5000`."""
    fila: str | None
    """The same. `FILA_ADDR`, or else `localhost:5555`."""
    api_key: str | None
    """`FELIX_API_KEY` and `FILA_API_KEY`."""
    api_key_file: Path | None
    """`FELIX_API_KEY_FILE` and `FILA_API_KEY_FILE`."""
    ca_file: Path | None
    """The only CAs to trust. It turns TLS on for Fila. `FELIX_CA` and `FILA_CA`."""
    client_cert: tuple[Path, Path] | None
    """A certificate and its key. `FELIX_CERT` and `FILA_CERT`, and the same with `_KEY`."""
    fila_tls: bool | None
    """TLS with the system's CAs. `FILA_TLS`."""
    fila_timeout: Span | None
    """How long a call to Fila goes on reconnecting and resending: 30 s by default."""
    felix_reconnect: Reconnect | None


class MessageOptions(TypedDict, total=False):
    key: str | None
    """The fairness key: the tenant whose share of the workers it uses."""
    weight: int | None
    """The size of its key's share from now on, from 1 to 1000."""
    headers: Mapping[str, str] | None
    delay: Span | None
    at: datetime | None
    """When it is due. It must have a time zone."""
    ttl: Span | None
    idempotency_key: str | None
    cost: int | None
    priority: int | None
    """Its rank among its key's messages, the highest first."""
    replace: str | None
    """It takes the place of the waiting message that has the same value here."""
    keep_result: Span | None
    """For how long its outcome is kept: 10 minutes by default. With 0, the queue decides."""


class ConsumeOptions(TypedDict, total=False):
    prefetch: int | None
    """How many unsettled deliveries it may have: 16 by default."""
    limit: int | None
    """It ends after this many."""
    lease: Span | None
    """The length of each lease, instead of the queue's visibility timeout."""
    throttles: Sequence[Throttle] | None


class WorkerOptions(TypedDict, total=False):
    limit: int | None
    """It stops after this many jobs."""
    lease: Span | None
    """The length of each lease and renewal, instead of the queue's visibility timeout."""
    max_run_time: Span | None
    """After this a job's lease is no longer renewed: an hour by default."""
    throttles: Sequence[Throttle] | None


class PublishOptions(TypedDict, total=False):
    headers: Mapping[str, str] | None
    ack: bool
    """With `False` it returns once it is queued in the client, and a busy broker may shed it."""
    at_least_once: bool
    """It is sent again if its connection is lost before the ack."""


class SubscribeOptions(TypedDict, total=False):
    start: Literal["earliest", "latest"] | Position | None
    """By default it starts with the next event published."""
    cursor: str | None
    """The `cursor` of an earlier subscription to the pattern, to go on from."""
    policy: Literal["block", "drop_new", "drop_old"] | None
    """What happens when events go unread."""
    group: str | None
    """Each event goes to one of the subscribers that name this group."""


class RecordOptions(TypedDict, total=False):
    stream: str | None
    """By default the stream has the topic's name."""
    key: str | None
    """Its fairness key in a bound queue."""
    headers: Mapping[str, str] | None
    idempotency_key: str | None


class ReadOptions(TypedDict, total=False):
    start: Origin | None
    """By default it starts with the oldest record."""
    stream: str | None
    """Only this stream, or those that this pattern matches."""
    last: int | None
    """It starts with the last so many records of the one `stream`."""
    follow: bool
    """With `False` it ends at the topic's end, instead of waiting for new records."""


class QueueSettings(TypedDict, total=False):
    """As `fila queue create --help` describes them. In an update, `None` restores the default."""

    visibility_timeout: Span | None
    quantum: int | None
    share_by: Literal["messages", "time", "cost"] | None
    keep_results: Span | None
    max_attempts: int | None
    backoff: Span | None
    max_backoff: Span | None
    ttl: Span | None
    on_expiry: Literal["dead_letter", "delete"] | None
    retention: Span | None
    dead_letter_queue: str | None
    dedup_window: Span | None
    max_in_flight_per_key: int | None
    max_backlog_per_key: int | None
    max_backlog: int | None
    order_by: str | None
    on_enqueue: str | None
    on_failure: str | None
    lua_timeout: Span | None
    lua_memory: int | None
    throttles: Sequence[Throttle] | None


class TopicSettings(TypedDict, total=False):
    streams: Sequence[str] | None
    """The patterns of the Felix streams that it makes durable."""
    retention: Span | None
    max_bytes: int | None
    on_full: Literal["refuse", "drop"] | None


class ScheduleTerms(TypedDict, total=False):
    """When a schedule ticks, by one of `cron` and `every`, and what it enqueues."""

    cron: str | None
    every: Span | None
    tz: str | None
    """The IANA zone of `cron`: UTC by default."""
    catch_up: int | None
    """The most ticks that are run after downtime: 1 by default."""
    skip_overlap: bool | None
    """Whether a tick is skipped while the last one's job is unfinished."""
    payload: Payload
    headers: Mapping[str, str] | None
    key: str | None
    priority: int | None
    cost: int | None
    ttl: Span | None


class Sample(TypedDict, total=False):
    """The message that a script is tried on. With any of the last three, `on_failure` runs."""

    queue: str | None
    headers: Mapping[str, str] | None
    payload_size: int | None
    attempts: int | None
    reason: Reason | None
    error: str | None
