"""Unmodified boto3, pointed at a broker on loopback."""

import hashlib
import json
import secrets
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from support.broker import Fila
from support.wait import wait_for

EVERYTHING = ("admin:*", "produce:*", "consume:*")
SPEAKS_QUERY = boto3.__version__.startswith("1.28.")
SYSTEM_NAMES = "AttributeNames" if SPEAKS_QUERY else "MessageSystemAttributeNames"


@dataclass(frozen=True)
class Key:
    id: str = "made-up"
    secret: str = "made-up"


def master_key(directory: Path) -> dict[str, str]:
    """The setting for a new master key, in a file as an editor on Windows would save it."""
    path = directory / "master.key"
    path.write_text(f"\ufeff{secrets.token_hex(32)}\r\n", encoding="utf-8")
    return {"auth.sqs_master_key_file": str(path)}


def mint(broker: Fila, *grants: str) -> Key:
    """A key with these grants or else all, or with auth off one that is made up."""
    if not broker.api_key:
        return Key()
    flags = [f"--grant={grant}" for grant in grants or EVERYTHING]
    return Key(**broker.cli_json("auth", "create", "tests", "--sqs", *flags))


def connect(broker: Fila, key: Key | None = None, **config: Any) -> Any:
    """A client that never retries, so that every error shows."""
    key = key or mint(broker)
    return boto3.client(
        "sqs",
        endpoint_url=broker.url,
        region_name="eu-west-1",
        aws_access_key_id=key.id,
        aws_secret_access_key=key.secret,
        config=Config(**{"retries": {"total_max_attempts": 1}, **config}),
    )


@contextmanager
def refused(sqs: Any, error: str, saying: str = "") -> Iterator[None]:
    """Expects the exception class called `error` or, if the model has none, that code."""
    modelled = getattr(sqs.exceptions, error, None)
    with pytest.raises(modelled or ClientError, match=saying or None) as caught:
        yield
    assert modelled or caught.value.response["Error"]["Code"] == error, caught.value


def attributes_md5(attributes: Mapping[str, Mapping[str, Any]]) -> str:
    """The digest that the Java and .NET SDKs check."""

    def sized(value: str | bytes) -> bytes:
        data = value.encode() if isinstance(value, str) else value
        return struct.pack(">I", len(data)) + data

    digest = hashlib.md5()
    for name, one in sorted(attributes.items()):
        binary = one.get("BinaryValue")
        value = b"\2" + sized(binary) if binary else b"\1" + sized(one["StringValue"])
        digest.update(sized(name) + sized(one["DataType"]) + value)
    return digest.hexdigest()


class Queue:
    """A new queue with a name of its own."""

    def __init__(self, sqs: Any, *, fifo: bool = False, **attributes: object) -> None:
        self.sqs = sqs
        self.name = f"q-{secrets.token_hex(6)}" + (".fifo" if fifo else "")
        given = {name: str(value) for name, value in attributes.items()}
        given |= {"FifoQueue": "true"} if fifo else {}
        self.url: str = sqs.create_queue(QueueName=self.name, Attributes=given)["QueueUrl"]

    def call(self, operation: str, **parameters: Any) -> Any:
        return getattr(self.sqs, operation)(QueueUrl=self.url, **parameters)

    def attributes(self) -> Any:
        return self.call("get_queue_attributes", AttributeNames=["All"])["Attributes"]

    def set(self, **attributes: object) -> None:
        given = {name: str(value) for name, value in attributes.items()}
        self.call("set_queue_attributes", Attributes=given)

    @property
    def arn(self) -> str:
        return str(self.attributes()["QueueArn"])

    def as_dead_letter_queue(self, receives: int) -> str:
        return json.dumps({"deadLetterTargetArn": self.arn, "maxReceiveCount": receives})

    def counts(self) -> tuple[int, ...]:
        """Visible, in flight and delayed."""
        found = self.attributes()
        kinds = ("", "NotVisible", "Delayed")
        return tuple(int(found[f"ApproximateNumberOfMessages{kind}"]) for kind in kinds)

    def wait_for_counts(self, *counts: int) -> None:
        wait_for(lambda: self.counts() == counts, f"{self.name} to have {counts}")

    def send(self, body: str, **parameters: Any) -> Any:
        return self.call("send_message", MessageBody=body, **parameters)

    def fill(self, count: int, **parameters: Any) -> None:
        """Sends the numbers below `count`."""
        for start in range(0, count, 10):
            numbers = map(str, range(start, min(start + 10, count)))
            entries = [{"Id": n, "MessageBody": n, **parameters} for n in numbers]
            assert not self.call("send_message_batch", Entries=entries).get("Failed")

    def receive(self, most: int = 10, **parameters: Any) -> list[Any]:
        everything = {SYSTEM_NAMES: ["All"], "MessageAttributeNames": ["All"]}
        answer = self.call("receive_message", MaxNumberOfMessages=most, **everything | parameters)
        return list(answer.get("Messages", []))

    def next(self, **parameters: Any) -> Any:
        return wait_for(lambda: self.receive(1, WaitTimeSeconds=5, **parameters), "a message")[0]

    def delete(self, message: Any) -> None:
        self.call("delete_message", ReceiptHandle=message["ReceiptHandle"])

    def show_in(self, message: Any, seconds: int) -> None:
        handle = message["ReceiptHandle"]
        self.call("change_message_visibility", ReceiptHandle=handle, VisibilityTimeout=seconds)

    def drain(self) -> list[str]:
        """Deletes the visible messages, and gives their bodies."""
        found: list[str] = []
        while messages := self.receive():
            found += bodies(messages)
            entries = entries_for(messages)
            assert not self.call("delete_message_batch", Entries=entries).get("Failed")
        return found


def bodies(messages: list[Any]) -> list[str]:
    return [message["Body"] for message in messages]


def entries_for(messages: list[Any], **parameters: Any) -> list[dict[str, Any]]:
    handles = (message["ReceiptHandle"] for message in messages)
    return [{"Id": str(n), "ReceiptHandle": one, **parameters} for n, one in enumerate(handles)]


def leader_of_the_only_queue(nodes: list[Fila]) -> Fila:
    def leader() -> Fila | None:
        status = nodes[0].cli_json("cluster", "status")
        ids = [node["id"] for node in status if node["queues_led"]]
        return nodes[ids[0] - 1] if len(ids) == 1 else None

    return wait_for(leader, "one leader")
