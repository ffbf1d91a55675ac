import inspect
import pickle
from datetime import datetime, timedelta, timezone
from unittest import mock

import pytest
from support import PATIENCE, whole

import felix_fila
from felix_fila import NewMessage, Throttle


@pytest.mark.parametrize(
    ("payload", "sent"),
    [
        (b"\xff\x00", b"\xff\x00"),
        (bytearray(b"a"), b"a"),
        (memoryview(b"abc")[1:], b"bc"),
        ("Zoë", "Zoë".encode()),
        ({"né": [1, None]}, '{"né":[1,null]}'.encode()),
    ],
)
def test_a_payload_is_bytes_text_or_json(client, payload, sent):
    client.enqueue("jobs", payload)
    assert client.lease("jobs")[0].payload == sent


def test_a_delivery_has_what_was_enqueued(client):
    job = client.enqueue("jobs", {"a": 1}, key="acme", headers={"x": "y"}, weight=3, cost=2)
    [delivery] = client.lease("jobs", 5, duration=timedelta(minutes=1))
    assert (delivery.id, delivery.key, delivery.headers) == (job.id, "acme", {"x": "y"})
    assert (delivery.json(), delivery.text(), delivery.attempt) == ({"a": 1}, '{"a":1}', 1)
    assert delivery.lease_duration == timedelta(minutes=1)
    assert abs(datetime.now(timezone.utc) - delivery.enqueued_at) < timedelta(seconds=PATIENCE)
    assert client.admin.inspect_queue("jobs").largest_keys[0].weight == 3
    delivery.extend(30, progress=0.25)
    assert whole(job.get()).progress == 0.25
    delivery.ack({"rows": 3})
    assert job.result() == {"rows": 3}
    with pytest.raises(felix_fila.Invalid, match="settled already"):
        delivery.nack()


def test_each_way_to_settle(client):
    job = client.enqueue("jobs", "a", key="acme")
    client.lease("jobs")[0].release()
    client.settle(client.lease("jobs")[0].token).nack(OSError("down"), delay=3600)
    assert (job.get().state, job.get().error, job.get().attempt) == ("delayed", "down", 1)
    job.reschedule(delay=0)
    client.lease("jobs", wait=PATIENCE)[0].dead_letter("hopeless")
    with pytest.raises(felix_fila.JobFailed, match="is dead: hopeless") as failed:
        job.result()
    assert pickle.loads(pickle.dumps(failed.value)).report.id == job.id
    assert whole(client.admin.peek("jobs.dlq"))[0].cause.error == "hopeless"
    job.redrive()
    client.lease("jobs", wait=PATIENCE)[0].hold(3600)
    assert "key_held" in [hold.reason for hold in whole(job.get()).held_by]
    assert job.cancel().state == "cancelled"


def test_a_result_can_be_asked_for_after_the_job_has_ended(client):
    kept, forgotten = client.enqueue("jobs"), client.enqueue("jobs", keep_result=0)
    with pytest.raises(felix_fila.TimedOut, match="still waiting"):
        kept.result(timeout=0.05)
    for delivery in client.lease("jobs", 2):
        delivery.ack(b"\xff")
    assert kept.result_bytes() == b"\xff"
    with pytest.raises(felix_fila.PayloadError, match="result_bytes"):
        kept.result()
    with pytest.raises(felix_fila.NotFound):
        forgotten.get()


def test_options_order_hold_and_merge_messages(client):
    later = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(hours=1)
    assert client.enqueue("jobs", "later", at=later).get().due_at == later
    first, again = (client.enqueue("jobs", "once", idempotency_key="k") for _ in range(2))
    assert (again.id, again.duplicate, first.duplicate) == (first.id, True, False)
    client.enqueue_batch("jobs", ["old", NewMessage("new", priority=5)], replace="r", ttl=600)
    assert [delivery.text() for delivery in client.lease("jobs", 9)] == ["new", "once"]


def test_a_batch_that_partly_fails_gives_each_result(client):
    client.admin.update_queue("jobs", max_backlog=1)
    with pytest.raises(felix_fila.BatchFailed, match="1 of 2 failed") as failed:
        client.enqueue_batch("jobs", ["a", "b"])
    assert [type(it) for it in failed.value.results] == [felix_fila.JobHandle, felix_fila.Full]


def test_a_consumer_declares_its_throttle_and_returns_what_it_did_not_read(client):
    client.enqueue_batch("jobs", ["a", "b", "c", "d"])
    with client.consume("jobs", limit=1, throttles=[Throttle("t", [(50, 1)], by=["key"])]) as one:
        [delivery] = one
        delivery.ack()
        report = whole(client.admin.inspect_throttle("t"))
        assert (report.limits, report.by) == ([(50, timedelta(seconds=1))], ["key"])
    with client.consume("jobs") as consumer:
        consumer.next().ack()
    assert consumer.next() is None
    assert [(it.text(), it.attempts) for it in client.admin.peek("jobs")] == [("c", 0), ("d", 0)]


def test_bad_input_is_refused_by_name(client):
    Invalid = felix_fila.Invalid
    for options, error, message in [
        ({"dely": 1}, TypeError, 'no option "dely"'),
        ({"delay": "1s"}, TypeError, "delay: "),
        ({"delay": -1}, Invalid, "delay: -1 is not a time"),
        ({"ttl": float("nan")}, Invalid, "ttl: nan"),
        ({"ttl": 1e30}, Invalid, "ttl: "),
        ({"at": datetime(2030, 1, 1)}, Invalid, "at: .* has no time zone"),
        ({"priority": 1 << 40}, Invalid, "priority: "),
        ({"headers": {"a": 1}}, TypeError, "headers: "),
        ({"key": "\ud800"}, Invalid, "key: "),
        ({"key": "k" * 300}, Invalid, "key"),
        ({"payload": object()}, TypeError, "not JSON serializable"),
        ({"payload": bytes(9 << 20)}, Invalid, "payload"),
    ]:
        with pytest.raises(error, match=message):
            client.enqueue("jobs", **options)
    with pytest.raises(TypeError, match="not one str"):
        client.enqueue_batch("jobs", "abc")
    with pytest.raises(felix_fila.NotFound, match="nowhere"):
        client.enqueue("nowhere")
    with pytest.raises(Invalid, match="id: "):
        client.job("jobs", "x").get()
    assert client.admin.peek("jobs") == []


def test_a_refused_settlement_can_be_followed_by_another(client):
    first, second = client.enqueue_batch("jobs", ["a", "b"])
    consumer = client.consume("jobs", prefetch=1)
    delivery = consumer.next()
    with pytest.raises(felix_fila.Invalid, match="result"):
        delivery.ack(bytes(2 << 20))
    delivery.dead_letter("too large")
    assert (first.get().state, consumer.next(PATIENCE).id) == ("dead", second.id)


def test_closing_a_client_ends_its_consumers(client):
    consumer = client.consume("jobs")
    client.close()
    assert (client.enqueue("jobs").get().state, consumer.next()) == ("waiting", None)


def test_a_timeout_holds_while_the_broker_is_down(brokers, client):
    job = client.enqueue("jobs")
    brokers.fila.process.kill()
    with pytest.raises(felix_fila.TimedOut):
        job.result(timedelta(milliseconds=10))


def test_a_mock_of_a_client_has_its_mode():
    blocking = mock.create_autospec(felix_fila.Client, instance=True)
    assert not inspect.isawaitable(blocking.enqueue("jobs"))
    assert inspect.iscoroutinefunction(felix_fila.AsyncClient.enqueue)
