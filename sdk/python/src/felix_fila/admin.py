"""Managing the brokers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from . import _native, reports
from .jobs import Schedule
from .modes import Handle, Mode, operation
from .options import Origin, QueueSettings, Sample, TopicSettings
from .streams import JobListing, Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack


class RuntimeStore(Handle[Mode]):
    """A broker's live settings: text under text keys."""

    _broker: _native.Felix | _native.Fila

    @operation
    async def set_config(self, key: str, value: str) -> None:
        await self._wait(self._broker.set_config(key, value))

    @operation
    async def get_config(self, key: str) -> str | None:
        return await self._wait(self._broker.get_config(key))

    @operation
    async def list_config(self, prefix: str = "") -> dict[str, str]:
        return await self._wait(self._broker.list_config(prefix))

    @operation
    async def delete_config(self, key: str) -> bool:
        """Removes a key, and tells whether it was set."""
        return await self._wait(self._broker.delete_config(key))


class FelixAdmin(RuntimeStore[Mode]):
    def __init__(self, mode: type[Mode], felix: _native.Felix) -> None:
        self._mode = mode
        self._broker = self._felix = felix

    @operation
    async def stats(self) -> reports.Stats:
        """The broker's streams, subscribers, backlog and drops."""
        return await self._wait(self._felix.stats())


class Admin(RuntimeStore[Mode]):
    """Fila's queues, topics, schedules, keys and nodes."""

    def __init__(self, mode: type[Mode], fila: _native.Fila) -> None:
        self._mode = mode
        self._broker = self._fila = fila

    @operation
    async def create_queue(self, queue: str, /, **settings: Unpack[QueueSettings]) -> None:
        """Makes a queue and its dead-letter queue, `NAME.dlq`."""
        await self._wait(self._fila.create_queue(queue, settings))

    @operation
    async def update_queue(self, queue: str, /, **settings: Unpack[QueueSettings]) -> None:
        """Changes the settings that are given. `None` restores one's default."""
        await self._wait(self._fila.update_queue(queue, settings))

    @operation
    async def delete_queue(self, queue: str) -> None:
        """Deletes a queue, its dead-letter queue and all their messages."""
        await self._wait(self._fila.delete_queue(queue))

    @operation
    async def list_queues(self) -> list[reports.QueueSummary]:
        return await self._wait(self._fila.list_queues())

    @operation
    async def inspect_queue(self, queue: str) -> reports.QueueReport:
        """One queue in detail, with what holds its messages back."""
        return await self._wait(self._fila.inspect_queue(queue))

    @operation
    async def pause(self, queue: str, *, key: str | None = None) -> None:
        """Stops the deliveries of a queue, or of one fairness key. It still takes messages."""
        await self._wait(self._fila.pause(queue, key))

    @operation
    async def resume(self, queue: str, *, key: str | None = None) -> None:
        await self._wait(self._fila.resume(queue, key))

    @operation
    async def peek(
        self, queue: str, count: int = 10, *, key: str | None = None
    ) -> list[reports.Peeked]:
        """A queue's oldest messages, without leasing them."""
        return await self._wait(self._fila.peek(queue, count, key))

    @operation
    async def purge(self, queue: str, *, key: str | None = None) -> int:
        """Deletes the messages that are not leased, and gives their number."""
        return await self._wait(self._fila.purge(queue, key))

    @operation
    async def redrive(
        self, dead_letter_queue: str, count: int | None = None, *, key: str | None = None
    ) -> int:
        """Moves messages from a queue such as `emails.dlq` back, and gives their number."""
        return await self._wait(self._fila.redrive(dead_letter_queue, count, key))

    def list_jobs(
        self,
        queue: str,
        *,
        state: reports.JobState | None = None,
        key: str | None = None,
        header: tuple[str, str] | None = None,
    ) -> JobListing[Mode]:
        """The jobs that a queue has, and those whose outcomes it keeps."""
        return JobListing(self._mode, lambda: self._fila.list_jobs(queue, state, key, header))

    def schedule(self, queue: str, name: str) -> Schedule[Mode]:
        return Schedule(self._mode, self._fila, queue, name)

    @operation
    async def list_schedules(self, queue: str) -> list[reports.ScheduleReport]:
        return await self._wait(self._fila.list_schedules(queue))

    @operation
    async def inspect_throttle(self, name: str) -> reports.ThrottleReport:
        return await self._wait(self._fila.inspect_throttle(name))

    @operation
    async def try_script(self, source: str, **sample: Unpack[Sample]) -> reports.Trial:
        """Runs a Lua hook on a sample message. Nothing is enqueued."""
        return await self._wait(self._fila.try_script(source, sample))

    @operation
    async def create_topic(
        self, topic: str, **settings: Unpack[TopicSettings]
    ) -> reports.TopicReport:
        """Makes a topic. It returns once every Felix broker treats its streams as durable."""
        return await self._wait(self._fila.create_topic(topic, settings))

    @operation
    async def update_topic(
        self, topic: str, **settings: Unpack[TopicSettings]
    ) -> reports.TopicReport:
        return await self._wait(self._fila.update_topic(topic, settings))

    @operation
    async def delete_topic(self, topic: str) -> None:
        """Deletes a topic, its records and its bindings. The queues keep their messages."""
        await self._wait(self._fila.delete_topic(topic))

    @operation
    async def inspect_topic(self, topic: str) -> reports.TopicReport:
        return await self._wait(self._fila.inspect_topic(topic))

    @operation
    async def list_topics(self) -> list[reports.TopicReport]:
        return await self._wait(self._fila.list_topics())

    @operation
    async def bind(
        self, topic: str, queue: str, *, stream: str | None = None, start: Origin | None = None
    ) -> int:
        """Has a topic put each new record into a queue. Gives the position that it starts at."""
        return await self._wait(self._fila.bind(topic, queue, stream, start))

    @operation
    async def unbind(self, topic: str, queue: str) -> None:
        await self._wait(self._fila.unbind(topic, queue))

    @operation
    async def create_key(self, name: str, grants: Iterable[str]) -> reports.NewKey:
        """Makes an API key. A grant is a kind and a pattern, such as `produce:emails.*`."""
        return await self._wait(self._fila.create_key(name, grants))

    @operation
    async def create_sqs_key(self, name: str, grants: Iterable[str]) -> reports.NewKey:
        """Makes a key whose id and secret SQS clients sign with."""
        return await self._wait(self._fila.create_sqs_key(name, grants))

    @operation
    async def create_certificate_key(self, name: str, grants: Iterable[str]) -> str:
        """Makes the key of the client certificates that bear `name`, and gives its id."""
        return await self._wait(self._fila.create_certificate_key(name, grants))

    @operation
    async def list_keys(self) -> list[reports.KeySummary]:
        return await self._wait(self._fila.list_keys())

    @operation
    async def grant(self, id: str, grants: Iterable[str]) -> None:
        await self._wait(self._fila.grant(id, grants))

    @operation
    async def remove_grants(self, id: str, grants: Iterable[str]) -> None:
        await self._wait(self._fila.remove_grants(id, grants))

    @operation
    async def revoke_key(self, id: str) -> None:
        """Deletes a key, and closes its connections."""
        await self._wait(self._fila.revoke_key(id))

    @operation
    async def cluster_status(self) -> list[reports.NodeReport]:
        return await self._wait(self._fila.cluster_status())

    @operation
    async def add_node(self, id: int, addr: str) -> None:
        """Adds a node that runs with an empty data directory, and waits until it has caught up."""
        await self._wait(self._fila.add_node(id, addr))

    @operation
    async def remove_node(self, id: int) -> None:
        """Moves a node's queues to the others, and waits until it is out of the cluster."""
        await self._wait(self._fila.remove_node(id))

    @operation
    async def felix_brokers(self) -> list[reports.BrokerReport]:
        return await self._wait(self._fila.felix_brokers())

    def backup(self) -> Stream[Mode, bytes]:
        """Chunks which, joined, are the file that `fila restore` reads."""
        return Stream(self._mode, self._fila.backup)
