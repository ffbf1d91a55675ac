import json
import time

import pytest

from sqs.clients import Queue, connect, entries_for, refused
from support.wait import wait_for


@pytest.fixture
def dead(sqs):
    return Queue(sqs)


def source_of(dead, receives=1, **attributes):
    return Queue(dead.sqs, RedrivePolicy=dead.as_dead_letter_queue(receives), **attributes)


def fail_all(queue):
    while messages := queue.receive():
        entries = entries_for(messages, VisibilityTimeout=0)
        queue.call("change_message_visibility_batch", Entries=entries)


def task_when(queue, status):
    def latest():
        [task] = queue.sqs.list_message_move_tasks(SourceArn=queue.arn)["Results"]
        return task if task["Status"] == status else None

    return wait_for(latest, f"the task to be {status}")


def test_without_a_policy_a_message_never_dies(queue):
    queue.send("x")
    for _ in range(12):
        queue.show_in(queue.receive()[0], 0)
    assert queue.next()["Attributes"]["ApproximateReceiveCount"] == "13"


def test_a_message_moves_after_its_last_receive_and_keeps_its_identity(dead):
    source = source_of(dead, receives=2)
    assert json.loads(source.attributes()["RedrivePolicy"]) == json.loads(
        dead.as_dead_letter_queue(2)
    )
    attributes = {"n": {"DataType": "Number", "StringValue": "1"}}
    source.send("x", MessageAttributes=attributes, MessageGroupId="acme")
    first = source.next(VisibilityTimeout=0)
    source.next(VisibilityTimeout=0)
    assert (source.counts(), dead.counts()) == ((1, 0, 0), (0, 0, 0))
    assert source.receive() == []
    moved = dead.next()
    for field in ("MessageId", "Body", "MessageAttributes"):
        assert moved[field] == first[field]
    expected = {
        "DeadLetterQueueSourceArn": source.arn,
        "ApproximateReceiveCount": "3",
        "MessageGroupId": "acme",
        "SentTimestamp": first["Attributes"]["SentTimestamp"],
    }
    assert moved["Attributes"].items() >= expected.items()
    assert source.counts() == (0, 0, 0)

    [url] = dead.call("list_dead_letter_source_queues")["queueUrls"]
    assert url.endswith(source.name)
    source.set(RedrivePolicy="")
    assert "RedrivePolicy" not in source.attributes()
    assert not dead.call("list_dead_letter_source_queues").get("queueUrls")


def test_a_late_delete_saves_a_message_from_the_dead_letters(dead):
    source = source_of(dead)
    source.send("x")
    source.delete(source.next(VisibilityTimeout=0))
    assert source.receive() == []
    assert (source.counts(), dead.counts()) == ((0, 0, 0), (0, 0, 0))


def test_a_fifo_group_dies_and_returns_in_order(sqs, fifo):
    source = source_of(fifo, fifo=True, ContentBasedDeduplication="true")
    source.fill(5, MessageGroupId="g")
    fail_all(source)
    fifo.wait_for_counts(5, 0, 0)
    sqs.start_message_move_task(SourceArn=fifo.arn)
    task_when(fifo, "COMPLETED")
    assert source.drain() == list("01234")


def test_bad_policies(sqs, dead, fifo, queue):
    missing = json.dumps({"deadLetterTargetArn": dead.arn + "x", "maxReceiveCount": 1})
    for policy in (missing, fifo.as_dead_letter_queue(1), dead.as_dead_letter_queue(1001)):
        with refused(sqs, "InvalidParameterValue"):
            queue.set(RedrivePolicy=policy)
    with refused(sqs, "InvalidParameterValue", "itself"):
        queue.set(RedrivePolicy=queue.as_dead_letter_queue(1))
    only = {"redrivePermission": "byQueue", "sourceQueueArns": [queue.arn]}
    dead.set(RedriveAllowPolicy=json.dumps(only))
    assert json.loads(dead.attributes()["RedriveAllowPolicy"]) == only
    queue.set(RedrivePolicy=dead.as_dead_letter_queue(1))
    with refused(sqs, "InvalidParameterValue", "RedriveAllowPolicy"):
        source_of(dead)


def test_dead_letters_wait_for_a_queue_that_is_gone(sqs, broker, dead):
    source = source_of(dead)
    dead.call("delete_queue")
    source.fill(3)
    fail_all(source)
    assert broker.cli_json("queue", "inspect", source.name)["dead_letters"] == 3
    sqs.create_queue(QueueName=dead.name)
    dead.wait_for_counts(3, 0, 0)


def test_a_task_returns_each_message_to_its_own_source(sqs, dead):
    sources = [source_of(dead), source_of(dead)]
    for source, count in zip(sources, (25, 3), strict=True):
        source.fill(count)
        fail_all(source)
    dead.wait_for_counts(28, 0, 0)
    assert sqs.start_message_move_task(SourceArn=dead.arn)["TaskHandle"]
    task = task_when(dead, "COMPLETED")
    assert abs(task.pop("StartedTimestamp") / 1000 - time.time()) < 300
    assert task == {
        "Status": "COMPLETED",
        "SourceArn": dead.arn,
        "ApproximateNumberOfMessagesMoved": 28,
        "ApproximateNumberOfMessagesToMove": 28,
    }
    assert dead.counts() == (0, 0, 0)
    assert sorted(sources[0].drain(), key=int) == [str(n) for n in range(25)]
    back = sources[1].next()["Attributes"]
    assert back["ApproximateReceiveCount"] == "1"
    assert "DeadLetterQueueSourceArn" not in back


def test_no_cap_refuses_a_task(sqs, broker, dead):
    source = source_of(dead)
    source.fill(5)
    fail_all(source)
    dead.wait_for_counts(5, 0, 0)
    broker.cli("queue", "update", source.name, "--max-backlog", "2")
    sqs.start_message_move_task(SourceArn=dead.arn)
    assert task_when(dead, "COMPLETED")["ApproximateNumberOfMessagesMoved"] == 5
    assert source.counts() == (5, 0, 0)


def test_a_task_keeps_its_rate_and_can_be_cancelled(sqs, dead, queue):
    source_of(dead)
    dead.fill(200)
    terms = {"SourceArn": dead.arn, "DestinationArn": queue.arn, "MaxNumberOfMessagesPerSecond": 2}
    before = time.monotonic()
    handle = sqs.start_message_move_task(**terms)["TaskHandle"]
    with refused(sqs, "UnsupportedOperation"):
        sqs.start_message_move_task(**terms)
    assert task_when(dead, "RUNNING").items() >= (terms | {"TaskHandle": handle}).items()
    wait_for(lambda: task_when(dead, "RUNNING")["ApproximateNumberOfMessagesMoved"], "progress")
    assert sqs.cancel_message_move_task(TaskHandle=handle)["ApproximateNumberOfMessagesMoved"]
    moved = task_when(dead, "CANCELLED")["ApproximateNumberOfMessagesMoved"]
    assert moved <= 1 + 2 * (time.monotonic() - before)
    assert (queue.counts(), dead.counts()) == ((moved, 0, 0), (200 - moved, 0, 0))
    with refused(sqs, "ResourceNotFoundException"):
        sqs.cancel_message_move_task(TaskHandle=handle)

    sqs.start_message_move_task(SourceArn=dead.arn)
    assert "no known source" in task_when(dead, "FAILED")["FailureReason"]
    assert dead.counts() == (200 - moved, 0, 0)
    tasks = sqs.list_message_move_tasks(SourceArn=dead.arn, MaxResults=10)["Results"]
    assert [task["Status"] for task in tasks] == ["FAILED", "CANCELLED"]


def test_bad_tasks(sqs, dead, fifo):
    with refused(sqs, "InvalidParameterValue", "not the dead-letter queue"):
        sqs.start_message_move_task(SourceArn=dead.arn)
    source_of(dead)
    for bad in [
        {"DestinationArn": dead.arn},
        {"DestinationArn": fifo.arn},
        {"DestinationArn": "nonsense"},
        {"MaxNumberOfMessagesPerSecond": 501},
    ]:
        with refused(sqs, "InvalidParameterValue"):
            sqs.start_message_move_task(SourceArn=dead.arn, **bad)
    with refused(sqs, "ResourceNotFoundException"):
        sqs.start_message_move_task(SourceArn=dead.arn, DestinationArn=dead.arn + "x")
    with refused(sqs, "ResourceNotFoundException"):
        sqs.list_message_move_tasks(SourceArn=dead.arn + "x")
    with refused(sqs, "ResourceNotFoundException"):
        sqs.cancel_message_move_task(TaskHandle="nonsense")


def test_a_task_outlives_the_loss_of_each_node_and_copies_nothing_twice(launch):
    nodes = launch.fila_cluster()
    sqs = connect(nodes[0], retries={"total_max_attempts": 10})
    dead, target = Queue(sqs), Queue(sqs)
    source_of(dead)
    dead.fill(600)
    terms = {"DestinationArn": target.arn, "MaxNumberOfMessagesPerSecond": 100}
    sqs.start_message_move_task(SourceArn=dead.arn, **terms)
    for node in nodes:
        enough = min(target.counts()[0] + 20, 600)
        wait_for(lambda enough=enough: target.counts()[0] >= enough, "progress")
        node.restart()
    task_when(dead, "COMPLETED")
    assert dead.counts() == (0, 0, 0)
    assert sorted(map(int, target.drain())) == list(range(600))
