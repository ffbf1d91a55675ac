"""A Celery application on Fila. Each run of a task adds a line to the file that it is given."""

import json
import os
import time
from typing import Any

from celery import Celery

app = Celery("tasks", broker=os.environ["TASKS_BROKER"])
app.conf.update(
    broker_transport_options={"region": "eu-west-1", "is_secure": False},
    task_default_queue=os.environ["TASKS_QUEUE"],
    task_acks_late=True,
)


def record(task: Any, path: str, label: str, failures: int = 0) -> None:
    run = {"label": label, "retries": task.request.retries, "at": time.time()}
    with open(path, "a") as file:
        file.write(json.dumps(run) + "\n")
    if task.request.retries < failures:
        raise task.retry(countdown=1)


app.task(record, name="record", bind=True)
