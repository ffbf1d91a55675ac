"""Felix's cache."""

from __future__ import annotations

from . import _native
from ._payloads import encode
from .modes import Handle, Mode, operation
from .options import Payload, Span


class Cache(Handle[Mode]):
    """Values in the broker's memory. One may vanish early, as when the cache is full."""

    def __init__(self, mode: type[Mode], felix: _native.Felix) -> None:
        self._mode = mode
        self._felix = felix

    @operation
    async def put(self, key: str | bytes, value: Payload, *, ttl: Span | None = None) -> None:
        """Stores a value, replacing the key's value and lifetime."""
        await self._wait(self._felix.cache_put(_bytes(key), encode(value), ttl))

    @operation
    async def get(self, key: str | bytes) -> bytes | None:
        return await self._wait(self._felix.cache_get(_bytes(key)))

    @operation
    async def delete(self, key: str | bytes) -> bool:
        """Removes a key, and tells whether it had a value."""
        return await self._wait(self._felix.cache_delete(_bytes(key)))


def _bytes(key: str | bytes) -> bytes:
    return key.encode() if isinstance(key, str) else key
