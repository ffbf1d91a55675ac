import hashlib

from sqs.clients import Queue, bodies, refused


def test_a_group_goes_in_order_and_holds_up_no_other(fifo):
    sent = [fifo.send(body, MessageGroupId=body[0]) for body in ("a1", "a2", "b1", "a3")]
    numbers = [one["SequenceNumber"] for one in sent]
    assert numbers == sorted(set(numbers))
    a1, a2 = fifo.receive(2)
    assert bodies([a1, a2]) == ["a1", "a2"]
    assert a1["Attributes"]["SequenceNumber"] == numbers[0]
    assert a1["Attributes"]["MessageDeduplicationId"] == hashlib.sha256(b"a1").hexdigest()
    assert bodies(fifo.receive()) == ["b1"]
    fifo.show_in(a1, 0)
    assert fifo.receive() == []
    fifo.show_in(a2, 0)
    assert bodies(fifo.receive()) == ["a1", "a2", "a3"]


def test_a_handle_ends_with_its_timeout(sqs, fifo):
    fifo.send("x", MessageGroupId="g")
    late = fifo.next(VisibilityTimeout=0)
    with refused(sqs, "InvalidParameterValue", "expired"):
        fifo.delete(late)
    with refused(sqs, "InvalidParameterValue", "expired"):
        fifo.show_in(late, 10)
    assert fifo.drain() == ["x"]


def test_a_purge_forgets_deduplication_ids(fifo):
    fifo.send("x", MessageGroupId="g")
    fifo.call("purge_queue")
    fifo.send("x", MessageGroupId="g")
    assert fifo.drain() == ["x"]


def test_a_repeat_is_dropped_for_five_minutes_even_after_deletion(broker, fifo):
    first = fifo.send("x", MessageGroupId="a")
    assert fifo.drain() == ["x"]
    again = fifo.send("x", MessageGroupId="b")
    assert all(again[field] == first[field] for field in ("MessageId", "SequenceNumber"))
    for body in ("x", "y"):
        fifo.send(body, MessageGroupId="a", MessageDeduplicationId="own")
    assert fifo.drain() == ["x"]
    assert broker.cli_json("queue", "inspect", fifo.name)["settings"]["dedup_window_ms"] == 300_000


def test_deduplication_by_group(sqs, fifo):
    with refused(sqs, "InvalidAttributeValue"):
        fifo.set(FifoThroughputLimit="perMessageGroupId")
    fast = {"DeduplicationScope": "messageGroup", "FifoThroughputLimit": "perMessageGroupId"}
    fifo.set(**fast)
    assert fifo.attributes().items() >= (fast | {"FifoQueue": "true"}).items()
    for group in "aab":
        fifo.send(group, MessageGroupId=group * 128, MessageDeduplicationId="d" * 128)
    assert sorted(fifo.drain()) == ["a", "b"]


def test_what_a_fifo_queue_refuses(sqs):
    fifo = Queue(sqs, fifo=True)
    with refused(sqs, "MissingParameter", "MessageGroupId"):
        fifo.send("x", MessageDeduplicationId="d")
    with refused(sqs, "InvalidParameterValue", "MessageDeduplicationId"):
        fifo.send("x", MessageGroupId="g")
    with refused(sqs, "InvalidParameterValue", "delay"):
        fifo.send("x", MessageGroupId="g", MessageDeduplicationId="d", DelaySeconds=1)
    with refused(sqs, "InvalidParameterValue", "FifoQueue"):
        sqs.create_queue(QueueName="no-suffix", Attributes={"FifoQueue": "true"})
    with refused(sqs, "InvalidAttributeValue"):
        fifo.set(FifoQueue="false")


def test_a_repeated_receive_gives_the_same_messages_at_any_node(fifo):
    fifo.fill(2, MessageGroupId="g")
    first = fifo.receive(1, ReceiveRequestAttemptId="r")
    assert bodies(first) == ["0"]
    for _ in range(3):
        assert fifo.receive(ReceiveRequestAttemptId="r") == first
    assert fifo.receive(ReceiveRequestAttemptId="other") == []
    fifo.delete(first[0])
    assert bodies(fifo.receive(ReceiveRequestAttemptId="r")) == ["1"]
