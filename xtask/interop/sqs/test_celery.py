import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from celery import Celery

from sqs.clients import connect, mint
from support.wait import wait_for


@pytest.mark.parametrize("queue_name", ["celery", "celery-jobs.fifo"])
def test_a_worker_runs_tasks_retries_and_countdowns(nodes, tmp_path, monkeypatch, queue_name):
    # An older kombu shares the queues that it knows among all brokers.
    monkeypatch.setattr("kombu.transport.SQS.Channel._queue_cache", {}, raising=False)
    key = mint(nodes[0], "admin:celery*", "produce:celery*", "consume:celery*")
    near, far = (
        node.url.replace("http://", f"sqs://{key.id}:{key.secret}@")
        for node in (nodes[0], nodes[-1])
    )
    runs, log = tmp_path / "runs", tmp_path / "worker.log"
    runs.touch()
    with log.open("wb") as output:
        worker = subprocess.Popen(
            [sys.executable, "-m", "celery", "--app=sqs.tasks", "worker", "--concurrency=2"],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"TASKS_BROKER": far, "TASKS_QUEUE": queue_name},
            stdout=output,
            stderr=output,
        )

    def recorded():
        assert worker.poll() is None, log.read_text()
        return [json.loads(line) for line in runs.read_text().splitlines()]

    try:
        with Celery(broker=near, set_as_current=False) as app:
            app.conf.broker_transport_options = {"region": "eu-west-1", "is_secure": False}
            app.conf.task_default_queue = queue_name
            for number in range(20):
                app.send_task("record", (str(runs), str(number)))
            app.send_task("record", (str(runs), "flaky", 2))
            wait_for(lambda: len(recorded()) >= 23, "the tasks and retries")
            sent_at = time.time()
            app.send_task("record", (str(runs), "later"), countdown=2)
            wait_for(lambda: len(recorded()) >= 24, "the countdown")

        sqs = connect(nodes[0], key)
        url = sqs.get_queue_url(QueueName=queue_name)["QueueUrl"]
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]

        def counts():
            return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=names)["Attributes"]

        wait_for(lambda: set(counts().values()) == {"0"}, "every task to be acknowledged")
        done = recorded()
    finally:
        worker.terminate()
        worker.wait()

    labels = [*map(str, range(20)), "flaky", "flaky", "flaky", "later"]
    assert sorted(run["label"] for run in done) == sorted(labels)
    flaky = [run for run in done if run["label"] == "flaky"]
    assert [run["retries"] for run in flaky] == [0, 1, 2]
    assert flaky[2]["at"] - flaky[0]["at"] >= 2
    assert done[-1]["at"] - sent_at >= 2
    assert "Traceback" not in log.read_text()
