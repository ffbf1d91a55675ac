"""What Fila adds to an SQS queue, and one queue through both protocols."""

import base64
import json
import os

from sqs.clients import Queue, bodies, connect, refused
from support.wait import wait_for


def tenant(name):
    return {"MessageAttributes": {"tenant": {"DataType": "String", "StringValue": name}}}


def test_a_quiet_group_does_not_wait_for_a_noisy_one(queue):
    queue.fill(100, MessageGroupId="noisy")
    queue.send("quiet", MessageGroupId="quiet")
    assert "quiet" in bodies(queue.receive(2))


def test_a_hook_sees_attributes_and_may_refuse(sqs, broker, queue):
    hook = broker.dir / "hook.lua"
    hook.write_text(
        "function on_enqueue(msg)\n"
        "  return { fairness_key = assert(msg.headers.tenant, 'no tenant') }\n"
        "end\n"
    )
    broker.cli("queue", "update", queue.name, f"--on-enqueue={hook}")
    queue.send("x", **tenant("acme"))
    assert queue.next()["Attributes"]["MessageGroupId"] == "acme"
    with refused(sqs, "InvalidParameterValue", "no tenant"):
        queue.send("x")


def test_a_throttle_holds_and_wastes_nothing(broker, queue):
    broker.cli("queue", "update", queue.name, f"--throttle={queue.name}=3/1h,by=header:tenant")
    queue.fill(5, **tenant("a"))
    queue.fill(1, **tenant("b"))
    got = []
    wait_for(lambda: got.extend(queue.receive(WaitTimeSeconds=1)) or len(got) >= 4, "four")
    assert sorted(bodies(got)) == ["0", "0", "1", "2"]
    assert queue.receive() == []


def test_a_full_backlog_asks_the_sender_to_slow_down(sqs, broker, queue):
    broker.cli("queue", "update", queue.name, "--max-backlog=1")
    queue.send("x")
    with refused(sqs, "RequestThrottled", "max_backlog"):
        queue.send("y")


def test_each_protocol_receives_what_the_other_sent(broker, queue):
    queue.send("from sqs", MessageGroupId="acme", **tenant("a"))
    got = json.loads(broker.cli("consume", queue.name, "--count=1", "--json"))
    assert (got["payload"], got["fairness_key"]) == ("from sqs", "acme")
    assert got["headers"]["tenant"] == "a"

    broker.cli("enqueue", queue.name, "from fila", "--key=zeta", "--header=tenant=b")
    got = queue.next()
    assert (got["Body"], got["Attributes"]["MessageGroupId"]) == ("from fila", "zeta")
    assert got["MessageAttributes"] == tenant("b")["MessageAttributes"]

    broker.cli("enqueue", queue.name, os.fsdecode(b"\xff\x01"))
    got = queue.next()
    assert base64.b64decode(got["Body"]) == b"\xff\x01"
    assert got["MessageAttributes"]["fila.encoding"]["StringValue"] == "base64"


def test_a_queue_of_filas_own_shows_its_dead_letter_queue(sqs, broker):
    broker.cli("queue", "create", "own.jobs:eu", "--max-attempts=1")
    url, dead_url = (
        sqs.get_queue_url(QueueName=name)["QueueUrl"] for name in ("own.jobs:eu", "own.jobs:eu.dlq")
    )
    found = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["RedrivePolicy"])
    arn = json.loads(found["Attributes"]["RedrivePolicy"])["deadLetterTargetArn"]
    assert arn.endswith(":own.jobs:eu.dlq")
    sqs.send_message(QueueUrl=url, MessageBody="x")
    for at in (url, dead_url):
        got = sqs.receive_message(QueueUrl=at, VisibilityTimeout=0, WaitTimeSeconds=20)
        assert bodies(got["Messages"]) == ["x"]
        assert not sqs.receive_message(QueueUrl=url).get("Messages")
    sqs.start_message_move_task(SourceArn=arn)
    assert bodies(sqs.receive_message(QueueUrl=url, WaitTimeSeconds=20)["Messages"]) == ["x"]


def test_everything_survives_a_crash(launch):
    fila = launch.fila()
    sqs = connect(fila)
    queue = Queue(sqs, fifo=True, ContentBasedDeduplication="true", VisibilityTimeout=3600)
    queue.call("tag_queue", Tags={"a": "b"})
    queue.fill(2, MessageGroupId="g")
    first = queue.next()
    queue.show_in(first, 0)
    held, before = queue.next(), queue.attributes()
    fila.restart()
    assert queue.attributes() == before
    assert queue.call("list_queue_tags")["Tags"] == {"a": "b"}
    queue.show_in(held, 0)
    assert queue.next(VisibilityTimeout=0)["Attributes"] == first["Attributes"] | {
        "ApproximateReceiveCount": "3"
    }
    queue.send("1", MessageGroupId="g")
    queue.wait_for_counts(2, 0, 0)
