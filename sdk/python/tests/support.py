import dataclasses
import time

PATIENCE = 60


def until(condition):
    """What `condition` gives, once that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def whole(report):
    """The report, after checking that the native module has set every field in it."""
    for item in report if isinstance(report, list) else [report]:
        dataclasses.asdict(item)
    return report
