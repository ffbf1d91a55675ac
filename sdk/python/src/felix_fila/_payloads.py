"""Payloads are bytes, text or JSON. Nothing here can run code that a sender chose."""

import json
from typing import Any, ClassVar

from .errors import PayloadError

_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def encode(payload: object) -> bytes:
    """Bytes as they are, text as UTF-8, and anything else as JSON."""
    return payload.encode() if isinstance(payload, str) else encode_result(payload)


def encode_result(result: object) -> bytes:
    """As `encode`, but text is JSON too, so that every value comes back as it was."""
    if isinstance(result, bytes | bytearray | memoryview):
        return bytes(result)
    return _to_json(result).encode()


def parse_json(data: bytes, error: type[PayloadError], what: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as why:
        raise error(f"{what}: {why}") from None


class HasPayload:
    __slots__ = ()
    _unreadable: ClassVar[type[PayloadError]] = PayloadError
    payload: bytes

    def text(self) -> str:
        """Its payload as UTF-8 text, or `PayloadError`."""
        try:
            return self.payload.decode()
        except UnicodeDecodeError as why:
            raise self._unreadable(f"the payload is not text: {why}") from None

    def json(self) -> Any:
        """Its payload as JSON, or `PayloadError`."""
        return parse_json(self.payload, self._unreadable, "the payload is not JSON")
