"""Items of a batch that have options of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from . import _trace
from ._payloads import encode
from .errors import BatchFailed, Error
from .options import MessageOptions, Payload, RecordOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class NewMessage:
    """A message for `enqueue_batch`. Its options go over the batch's."""

    def __init__(self, payload: Payload = b"", **options: Unpack[MessageOptions]) -> None:
        self.payload = payload
        self.options = options


class NewRecord:
    """A record for a topic's `publish_batch`. Its options go over the batch's."""

    def __init__(self, payload: Payload, **options: Unpack[RecordOptions]) -> None:
        self.payload = payload
        self.options = options


def several(items: Iterable[T]) -> Iterable[T]:
    """Refuses one payload, which would be sent a character, a byte or a key at a time."""
    if isinstance(items, str | bytes | bytearray | memoryview | Mapping):
        raise TypeError(f"a batch is a list of payloads, not one {type(items).__name__}")
    return items


def prepare(item: object, shared: Mapping[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """An item as the native module takes it."""
    options = dict(shared)
    if isinstance(item, NewMessage | NewRecord):
        options.update(item.options)
        item = item.payload
    options["headers"] = _trace.inject(options.get("headers"))
    return encode(item), options


def one(results: Sequence[T | Error]) -> T:
    if isinstance(result := results[0], Error):
        raise result
    return result


def every(results: list[T | Error]) -> list[T]:
    if any(isinstance(result, Error) for result in results):
        raise BatchFailed(results)
    return cast("list[T]", results)
