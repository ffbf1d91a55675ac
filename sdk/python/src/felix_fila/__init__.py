"""The client for Felix, which fans live events out, and Fila, a durable and fair work queue.

`App` runs jobs. `connect()` gives a client for asyncio, and `Client()` one that blocks.
"""

from ._native import VERSION
from .admin import Admin, FelixAdmin
from .batches import NewMessage, NewRecord
from .cache import Cache
from .client import AsyncClient, Client, connect
from .errors import (
    AlreadyExists,
    BatchFailed,
    Conflict,
    DeadLetter,
    Denied,
    Error,
    Full,
    HoldKey,
    HoldThrottle,
    Invalid,
    JobCancelled,
    JobFailed,
    LeaseLost,
    NoResponders,
    NotFound,
    OutcomeUnknown,
    PayloadError,
    Refused,
    Retry,
    ScriptFailed,
    TimedOut,
    Unauthenticated,
    Unavailable,
    WrongState,
)
from .jobs import JobHandle, Schedule
from .leases import Delivery, Lease
from .messages import Event, Gap, Message, Position, Published, Record
from .modes import Async, Blocking
from .options import Throttle
from .streams import Consumer, Reader, Subscription
from .topics import Topic
from .worker.app import App
from .worker.job import Job

__version__ = VERSION
__all__ = [
    "Admin",
    "AlreadyExists",
    "App",
    "Async",
    "AsyncClient",
    "BatchFailed",
    "Blocking",
    "Cache",
    "Client",
    "Conflict",
    "Consumer",
    "DeadLetter",
    "Delivery",
    "Denied",
    "Error",
    "Event",
    "FelixAdmin",
    "Full",
    "Gap",
    "HoldKey",
    "HoldThrottle",
    "Invalid",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobHandle",
    "Lease",
    "LeaseLost",
    "Message",
    "NewMessage",
    "NewRecord",
    "NoResponders",
    "NotFound",
    "OutcomeUnknown",
    "PayloadError",
    "Position",
    "Published",
    "Reader",
    "Record",
    "Refused",
    "Retry",
    "Schedule",
    "ScriptFailed",
    "Subscription",
    "Throttle",
    "TimedOut",
    "Topic",
    "Unauthenticated",
    "Unavailable",
    "WrongState",
    "connect",
]
