import hashlib
import time
import uuid

from sqs.clients import SYSTEM_NAMES, Queue, attributes_md5, bodies, entries_for, refused

MIB = 1 << 20
ATTRIBUTES = {
    "shop.name": {"DataType": "String", "StringValue": "zoë"},
    "shop.logo": {"DataType": "Binary.png", "BinaryValue": b"\0\xff"},
    "Count": {"DataType": "Number.int", "StringValue": "-12"},
}
TRACE = {"AWSTraceHeader": {"DataType": "String", "StringValue": "Root=1-abc-def;Sampled=1"}}


def text(value):
    return {"DataType": "String", "StringValue": value}


def test_a_message_comes_back_whole_with_its_digests(queue):
    body = "héllo\t<&>\r\n🦀"
    sent = queue.send(
        body, MessageAttributes=ATTRIBUTES, MessageSystemAttributes=TRACE, MessageGroupId="acme"
    )
    assert sent["MD5OfMessageBody"] == hashlib.md5(body.encode()).hexdigest()
    assert sent["MD5OfMessageAttributes"] == attributes_md5(ATTRIBUTES)
    assert sent["MD5OfMessageSystemAttributes"] == attributes_md5(TRACE)
    assert str(uuid.UUID(sent["MessageId"])) == sent["MessageId"]

    got = queue.next()
    assert (got["MessageId"], got["Body"]) == (sent["MessageId"], body)
    assert got["MD5OfBody"] == sent["MD5OfMessageBody"]
    assert got["MessageAttributes"] == ATTRIBUTES
    assert got["MD5OfMessageAttributes"] == sent["MD5OfMessageAttributes"]
    system = got["Attributes"]
    sent_at = int(system.pop("SentTimestamp"))
    assert 0 <= int(system.pop("ApproximateFirstReceiveTimestamp")) - sent_at < 300_000
    assert abs(sent_at / 1000 - time.time()) < 300
    assert system.pop("SenderId")
    assert system == {
        "ApproximateReceiveCount": "1",
        "MessageGroupId": "acme",
        "AWSTraceHeader": TRACE["AWSTraceHeader"]["StringValue"],
    }
    queue.delete(got)
    queue.delete(got)
    assert queue.counts() == (0, 0, 0)


def test_only_the_attributes_asked_for_come_back(queue):
    queue.send("x", MessageAttributes=ATTRIBUTES)
    got = queue.next(
        MessageAttributeNames=["shop.*"],
        **{SYSTEM_NAMES: []} | {"AttributeNames": ["SentTimestamp"]},
        VisibilityTimeout=0,
    )
    shop = {name: one for name, one in ATTRIBUTES.items() if name != "Count"}
    assert (got["MessageAttributes"], got["MD5OfMessageAttributes"]) == (shop, attributes_md5(shop))
    assert list(got["Attributes"]) == ["SentTimestamp"]
    bare = queue.next(MessageAttributeNames=[], **{SYSTEM_NAMES: []})
    assert set(bare) == {"MessageId", "ReceiptHandle", "MD5OfBody", "Body"}


def test_bad_messages(sqs, queue):
    with refused(sqs, "InvalidMessageContents"):
        queue.send("nul \0")
    with refused(sqs, "MissingParameter"):
        queue.send("")
    for bad in [
        {"DelaySeconds": 901},
        {"DelaySeconds": -1},
        {"MessageGroupId": "a b"},
        {"MessageDeduplicationId": "only-fifo"},
        {"MessageSystemAttributes": {"Other": text("x")}},
        {"MessageAttributes": {f"a{n}": text("x") for n in range(11)}},
        {"MessageAttributes": {"AWS.x": text("x")}},
        {"MessageAttributes": {"a": text("")}},
        {"MessageAttributes": {"a": text("x" * (1 << 20))}},
        {"MessageAttributes": {"a": {"DataType": "Number", "StringValue": "one"}}},
        {"MessageAttributes": {"a": {"DataType": "Binary", "StringValue": "eA=="}}},
        {"MessageAttributes": {"a": {"DataType": "Date", "StringValue": "x"}}},
    ]:
        with refused(sqs, "InvalidParameterValue"):
            queue.send("x", **bad)
    with refused(sqs, "UnsupportedOperation"):
        queue.send("x", MessageAttributes={"a": {"DataType": "String", "StringListValues": ["x"]}})
    assert queue.counts() == (0, 0, 0)


def test_bad_receives(sqs, queue):
    for bad in [
        {"MaxNumberOfMessages": 0},
        {"MaxNumberOfMessages": 11},
        {"WaitTimeSeconds": 21},
        {"VisibilityTimeout": 43201},
    ]:
        with refused(sqs, "InvalidParameterValue"):
            queue.call("receive_message", **bad)
    with refused(sqs, "InvalidAttributeName"):
        queue.receive(AttributeNames=["Unheard"])


def test_size_counts_the_body_and_the_attributes(sqs, queue):
    largest = "é" * (MIB // 2)
    queue.send(largest)
    assert queue.drain() == [largest]
    with refused(sqs, "InvalidParameterValue"):
        queue.send(largest + "x")
    queue.set(MaximumMessageSize=1024)
    queue.send("x" * 1016, MessageAttributes={"a": text("b")})
    with refused(sqs, "InvalidParameterValue", "1025 bytes"):
        queue.send("x" * 1017, MessageAttributes={"a": text("b")})


def test_a_message_is_hidden_for_its_timeout_and_then_counts_another_receive(queue):
    queue.send("x")
    before = time.monotonic()
    first = queue.next(VisibilityTimeout=1)
    second = queue.next()
    assert time.monotonic() - before >= 1
    assert queue.receive() == []
    assert second["ReceiptHandle"] != first["ReceiptHandle"]
    assert second["Attributes"] == first["Attributes"] | {"ApproximateReceiveCount": "2"}
    queue.delete(first)
    assert queue.counts() == (0, 1, 0), "an old handle succeeds, and deletes nothing"


def test_the_latest_handle_deletes_even_after_its_timeout(queue):
    queue.fill(10)
    for _ in range(10):
        queue.delete(queue.next(VisibilityTimeout=0))
    assert queue.counts() == (0, 0, 0)


def test_a_visibility_timeout_of_zero_never_hides(queue):
    queue.send("x")
    assert all(queue.receive(VisibilityTimeout=0) for _ in range(20))


def test_an_earlier_handle_works_until_the_message_is_deleted(sqs, queue):
    queue.send("x")
    earlier = queue.next(VisibilityTimeout=0)
    queue.next()
    queue.show_in(earlier, 0)
    [again] = queue.receive()
    queue.delete(again)
    with refused(sqs, "InvalidParameterValue", "no longer exists"):
        queue.show_in(again, 10)


def test_attributes_may_take_all_of_a_message(queue):
    large = {"a": {"DataType": "Binary", "BinaryValue": bytes(range(256)) * 4095}}
    queue.send("x", MessageAttributes=large)
    assert queue.next()["MessageAttributes"] == large


def test_changing_visibility(sqs, queue):
    queue.send("x")
    first = queue.next()
    queue.show_in(first, 0)
    queue.show_in(first, 10)
    assert queue.receive() == []
    queue.show_in(first, 0)
    [second] = queue.receive(VisibilityTimeout=43200)
    assert second["Attributes"]["ApproximateReceiveCount"] == "2"
    with refused(sqs, "InvalidParameterValue"):
        queue.show_in(second, 43201)
    queue.show_in(second, 1)
    assert queue.next()["Attributes"]["ApproximateReceiveCount"] == "3"


def test_a_handle_must_be_one_of_this_queue(sqs, queue):
    other = Queue(sqs)
    other.send("x")
    theirs = other.next()["ReceiptHandle"]
    for handle in ("nonsense", theirs):
        with refused(sqs, "ReceiptHandleIsInvalid"):
            queue.call("delete_message", ReceiptHandle=handle)
    altered = theirs[:20] + ("B" if theirs[20] == "A" else "A") + theirs[21:]
    with refused(sqs, "ReceiptHandleIsInvalid"):
        other.show_in({"ReceiptHandle": altered}, 1)


def test_a_delay_comes_from_the_message_or_else_the_queue(sqs):
    queue = Queue(sqs, DelaySeconds=900)
    before = time.monotonic()
    queue.send("default")
    queue.send("now", DelaySeconds=0)
    queue.send("soon", DelaySeconds=1)
    assert [queue.next()["Body"] for _ in range(2)] == ["now", "soon"]
    assert time.monotonic() - before >= 1
    assert queue.counts() == (0, 2, 1)


def test_retention_deletes_what_is_already_there(broker, queue):
    queue.fill(2)
    queue.next()
    queue.set(MessageRetentionPeriod=60)
    assert broker.cli_json("queue", "inspect", queue.name)["settings"]["retention_ms"] == 60_000
    # SQS allows no less than that minute.
    broker.cli("queue", "update", queue.name, "--retention=1s")
    queue.wait_for_counts(0, 0, 0)
    assert broker.cli_json("queue", "inspect", queue.name)["dead_letters"] == 0


def test_each_entry_of_a_batch_has_its_own_outcome(queue):
    def outcomes(answer):
        assert all(entry["SenderFault"] for entry in answer.get("Failed", []))
        failed = {entry["Id"]: entry["Code"] for entry in answer.get("Failed", [])}
        return [entry["Id"] for entry in answer.get("Successful", [])], failed

    entries = [
        {"Id": "a", "MessageBody": "a"},
        {"Id": "nul", "MessageBody": "\0"},
        {"Id": "b", "MessageBody": "b", "MessageAttributes": ATTRIBUTES},
    ]
    sent = queue.call("send_message_batch", Entries=entries)
    assert outcomes(sent) == (["a", "b"], {"nul": "InvalidMessageContents"})
    assert sent["Successful"][1]["MD5OfMessageAttributes"] == attributes_md5(ATTRIBUTES)
    got = queue.receive()
    assert bodies(got) == ["a", "b"]
    assert [one["MessageId"] for one in got] == [one["MessageId"] for one in sent["Successful"]]

    entries = entries_for([{"ReceiptHandle": "?"}, got[0], got[0]], VisibilityTimeout=0)
    assert outcomes(queue.call("change_message_visibility_batch", Entries=entries)) == (
        ["1", "2"],
        {"0": "ReceiptHandleIsInvalid"},
    )
    deleted = queue.call(
        "delete_message_batch", Entries=entries_for([{"ReceiptHandle": "?"}, *got])
    )
    assert outcomes(deleted) == (["1", "2"], {"0": "ReceiptHandleIsInvalid"})
    assert queue.counts() == (0, 0, 0)


def test_bad_batches(sqs, queue):
    for operation, rest in {
        "send_message_batch": {"MessageBody": "x"},
        "delete_message_batch": {"ReceiptHandle": "x"},
        "change_message_visibility_batch": {"ReceiptHandle": "x", "VisibilityTimeout": 1},
    }.items():
        for error, ids in {
            "EmptyBatchRequest": [],
            "TooManyEntriesInBatchRequest": map(str, range(11)),
            "BatchEntryIdsNotDistinct": ["a", "a"],
            "InvalidBatchEntryId": ["a.b"],
        }.items():
            with refused(sqs, error):
                queue.call(operation, Entries=[{"Id": one, **rest} for one in ids])
    halves = [{"Id": one, "MessageBody": "x" * (MIB // 2 + 1)} for one in "ab"]
    with refused(sqs, "BatchRequestTooLong"):
        queue.call("send_message_batch", Entries=halves)
    assert queue.counts() == (0, 0, 0)
