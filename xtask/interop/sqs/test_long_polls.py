import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
from botocore.exceptions import ReadTimeoutError

from sqs.clients import Queue, bodies, connect, leader_of_the_only_queue, refused
from support.wait import wait_for


def wait_for_pollers(broker, queue, count):
    def consumers():
        return broker.cli_json("queue", "inspect", queue.name)["consumers"]

    wait_for(lambda: consumers() == count, f"{count} pollers")


def test_a_poll_returns_with_the_first_message_and_does_not_wait_to_fill(broker, queue):
    with ThreadPoolExecutor() as pool:
        before = time.monotonic()
        poll = pool.submit(queue.receive, WaitTimeSeconds=20)
        wait_for_pollers(broker, queue, 1)
        queue.send("x")
        assert bodies(poll.result()) == ["x"]
        assert time.monotonic() - before < 20


def test_an_empty_poll_lasts_as_long_as_the_request_or_else_the_queue_says(sqs):
    queue = Queue(sqs, ReceiveMessageWaitTimeSeconds=1)
    for terms, least in (({}, 1), ({"WaitTimeSeconds": 2}, 2)):
        before = time.monotonic()
        assert "Messages" not in queue.call("receive_message", **terms)
        assert time.monotonic() - before >= least


def test_each_of_many_polls_gets_its_own_message(broker, queue):
    with ThreadPoolExecutor(8) as pool:
        polls = [pool.submit(queue.receive, 1, WaitTimeSeconds=20) for _ in range(8)]
        wait_for_pollers(broker, queue, 8)
        queue.fill(8)
        assert sorted(poll.result()[0]["Body"] for poll in polls) == list("01234567")


def test_an_abandoned_poll_costs_no_attempt(nodes, broker, queue):
    for node in nodes:
        with pytest.raises(ReadTimeoutError):
            connect(node, read_timeout=0.5).receive_message(QueueUrl=queue.url, WaitTimeSeconds=20)
    before = time.monotonic()
    wait_for_pollers(broker, queue, 0)
    assert time.monotonic() - before < 15, "the polls ran their length"
    queue.send("x")
    [message] = queue.receive()
    assert message["Attributes"]["ApproximateReceiveCount"] == "1"


def test_a_message_on_its_way_to_an_abandoned_poll_returns_at_no_cost(launch):
    nodes = launch.fila_cluster()
    queue = Queue(connect(nodes[0]), VisibilityTimeout=3600)
    leader = leader_of_the_only_queue(nodes)
    queue.sqs = connect(leader)
    status = leader.cli_json("cluster", "status")
    far = next(nodes[n["id"] - 1] for n in status if not n["meta_leader"] and not n["queues_led"])
    poll = HTTPConnection(far.url.removeprefix("http://"))
    body = json.dumps({"QueueUrl": queue.url, "WaitTimeSeconds": 20})
    poll.request("POST", "/", body, {"X-Amz-Target": "AmazonSQS.ReceiveMessage"})
    wait_for_pollers(leader, queue, 1)
    far.process.send_signal(signal.SIGSTOP)
    os.waitpid(far.process.pid, os.WUNTRACED)
    poll.close()
    queue.send("x")
    queue.wait_for_counts(0, 1, 0)
    far.process.send_signal(signal.SIGCONT)
    assert queue.next()["Attributes"]["ApproximateReceiveCount"] == "1"


def test_a_poll_ends_when_its_queue_is_deleted(sqs, broker, queue):
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(queue.receive, WaitTimeSeconds=20)
        wait_for_pollers(broker, queue, 1)
        queue.call("delete_queue")
        with refused(sqs, "QueueDoesNotExist"):
            poll.result()


def test_a_poll_and_a_handle_on_another_node_outlive_the_leader(launch):
    nodes = launch.fila_cluster()
    queue = Queue(connect(nodes[0]), VisibilityTimeout=3600)
    leader = leader_of_the_only_queue(nodes)
    near, far = (node for node in nodes if node is not leader)
    queue.sqs = connect(near, retries={"total_max_attempts": 10})
    queue.send("held")
    held = queue.next()
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(connect(far).receive_message, QueueUrl=queue.url, WaitTimeSeconds=20)
        # Whoever holds a message counts too.
        wait_for_pollers(near, queue, 2)
        leader.kill()
        queue.show_in(held, 3600)
        queue.send("new")
        assert bodies(poll.result()["Messages"]) == ["new"]
    queue.delete(held)
    assert queue.counts() == (0, 1, 0)
