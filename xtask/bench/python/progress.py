"""What a Python client tells the benchmark: a line for each batch that it has finished."""

import os
from itertools import count

BATCH = int(os.environ["BENCH_BATCH"])
# A descriptor of its own, since Celery takes `sys.stdout` over.
_out = os.dup(1)
_finished = count(1)


def report() -> None:
    os.write(_out, b"\n")


def finish() -> None:
    if next(_finished) % BATCH == 0:
        report()
