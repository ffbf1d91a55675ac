"""A topic: a durable log that any number of readers replay."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from . import _native
from .batches import NewRecord, every, one, prepare, several
from .messages import Published
from .modes import Handle, Mode, operation
from .options import Payload, ReadOptions, RecordOptions
from .streams import Reader

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Topic(Handle[Mode]):
    def __init__(self, mode: type[Mode], fila: _native.Fila, name: str) -> None:
        self._mode = mode
        self._fila = fila
        self.name = name

    @operation
    async def publish(self, payload: Payload, **options: Unpack[RecordOptions]) -> Published:
        """Adds a record. It is on disk when this returns."""
        return one(await self._wait(self._fila.publish(self.name, [prepare(payload, options)])))

    @operation
    async def publish_batch(
        self, records: Iterable[Payload | NewRecord], **options: Unpack[RecordOptions]
    ) -> list[Published]:
        """Adds records in order. It is not atomic: `BatchFailed` has the result of each."""
        batch = [prepare(record, options) for record in several(records)]
        return every(await self._wait(self._fila.publish(self.name, batch)))

    def read(self, **options: Unpack[ReadOptions]) -> Reader[Mode]:
        """Its records from the oldest, and then each new one."""
        return Reader(self._mode, lambda: self._fila.read(self.name, options))
