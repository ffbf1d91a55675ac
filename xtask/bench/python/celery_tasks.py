"""Empty jobs, for `celery worker`."""

import os

from celery import Celery
from progress import finish

app = Celery(broker=os.environ["BENCH_BROKER"])
app.conf.task_ignore_result = True
app.conf.worker_prefetch_multiplier = int(os.environ["BENCH_CONCURRENCY"])
app.task(name="empty")(finish)
