"""Tasks that run in the test's own process."""

import asyncio
import sys
import threading
import time

import pytest
from support import PATIENCE, until

import felix_fila
from felix_fila import App, Throttle


async def test_a_return_is_the_result_and_an_exception_retries(client):
    app = App()

    @app.task("jobs", concurrency=8)
    async def echo(job):
        await job.progress(0.5)
        if job.attempt == 1:
            raise OSError("not yet")
        return job.json()[0]

    values = [{"rows": 3}, "text", "7", 0, False, None, []]
    async with app.running(), felix_fila.connect() as producer:
        jobs = await producer.enqueue_batch("jobs", [[value] for value in values])
        assert [await job.result(PATIENCE) for job in jobs] == values


def test_plain_functions_run_in_as_many_threads_as_asked(client):
    app, together = App(), threading.Barrier(3, timeout=PATIENCE)

    @app.task("jobs", concurrency=3)
    def meet(job):
        together.wait()
        return threading.get_ident()

    with app.running():
        threads = {job.result(PATIENCE) for job in client.enqueue_batch("jobs", [b""] * 9)}
    assert len(threads) == 3


def outcome(client, handler, payload=b"", **options):
    """Where a job stands after one attempt."""
    app, job = App(), client.enqueue("jobs", payload, key="acme")
    app.task("jobs", limit=1, **options)(handler)
    with app.running():
        until(lambda: job.get().attempt or job.get().held_by[0].reason != "no_consumer")
    return job.get()


def raising(error):
    def handler(job):
        raise error

    return handler


def test_retry_chooses_the_time(client):
    job = outcome(client, raising(felix_fila.Retry("busy", after=3600)))
    assert (job.state, job.attempt) == ("delayed", 1)
    assert (job.due_at - job.enqueued_at).total_seconds() >= 3600
    assert job.error.endswith("Retry: busy")


def test_a_hold_costs_no_attempt(client):
    app, raised = App(), []

    @app.task("jobs", throttles=[Throttle("api", [(100, 1)], by=["key"])])
    def limited(job):
        raised.append(job.key)
        raise felix_fila.HoldKey(3600) if job.key == "a" else felix_fila.HoldThrottle("api", 3600)

    with app.running():
        jobs = [client.enqueue("jobs", key=key) for key in "ab"]
        for job, reason in zip(jobs, ["key_held", "throttle"], strict=True):
            until(
                lambda j=job, r=reason: (
                    r in [hold.reason for hold in j.get().held_by] and j.get().key in raised
                )
            )
    assert (sorted(raised), [job.get().attempt for job in jobs]) == (["a", "b"], [0, 0])


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (raising(felix_fila.DeadLetter("no such user")), "no such user"),
        (lambda job: job.json(), "the payload is not JSON"),
        (lambda job: job.text(), "the payload is not text"),
    ],
)
def test_what_no_retry_can_mend_is_a_dead_letter_at_once(client, handler, error):
    job = outcome(client, handler, b"\xff")
    assert (job.state, job.attempt) == ("dead", 1)
    assert error in job.error


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (raising(SystemExit(3)), "SystemExit: 3"),
        (raising(asyncio.CancelledError()), "CancelledError"),
        (raising(ValueError("\ud800")), r"ValueError: \ud800"),
        (raising(felix_fila.Retry(after=-1)), "after: -1 is not a time"),
        (lambda job: {1, 2}, "not JSON serializable"),
        (lambda job: bytes(2 << 20), "Invalid: the result has 2097152 bytes"),
    ],
)
def test_anything_else_fails_the_attempt(client, handler, error):
    job = outcome(client, handler)
    assert job.state == "waiting"
    assert error in job.error


def test_a_long_traceback_keeps_its_last_frames_and_its_message(client):
    def ping(depth):
        return pong(depth)

    def pong(depth):
        if not depth:
            raise KeyError("the cause " + "é" * 5000)
        return ping(depth - 1)

    error = outcome(client, lambda job: ping(50)).error
    assert "raise KeyError" in error
    assert "KeyError: 'the cause é" in error


def test_a_short_traceback_is_kept_whole(client):
    lines = outcome(client, lambda job: 1 / 0).error.splitlines()
    assert lines[0] == "Traceback (most recent call last):"
    assert "test_tasks.py" in lines[1]
    assert lines[-1] == "ZeroDivisionError: division by zero"


async def test_cancelling_a_job_cancels_its_coroutine(client):
    app, started, seen = App(), asyncio.Event(), asyncio.Queue()

    @app.task("jobs")
    async def endless(job):
        if job.text() == "next":
            return "done"
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            seen.put_nowait(job.is_cancelled)

    async with app.running(), felix_fila.connect() as producer:
        job = await producer.enqueue("jobs")
        await started.wait()
        await job.cancel()
        assert await seen.get()
        assert await (await producer.enqueue("jobs", "next")).result(PATIENCE) == "done"
        assert (await job.wait()).state == "cancelled"


def test_a_thread_is_told_to_stop(client):
    app, stopped = App(), threading.Event()

    @app.task("jobs")
    def endless(job):
        job.progress(0.5)
        until(lambda: job.should_stop)
        stopped.set()

    with app.running():
        job = client.enqueue("jobs")
        until(lambda: job.get().progress == 0.5)
        job.cancel()
        assert stopped.wait(PATIENCE)


async def test_an_exception_in_the_block_returns_running_jobs_at_no_cost(client):
    app, started = App(), asyncio.Event()

    @app.task("jobs")
    async def endless(job):
        started.set()
        await asyncio.Event().wait()

    job = client.enqueue("jobs")
    with pytest.raises(KeyError):
        async with app.running():
            await started.wait()
            raise KeyError
    assert (job.get().state, job.get().attempt) == ("waiting", 0)


def test_the_end_of_the_block_waits_for_running_jobs(client):
    app, job = App(), client.enqueue("jobs")
    app.task("jobs")(lambda job: time.sleep(0.5))
    with app.running():
        until(lambda: job.get().attempt)
    assert job.get().state == "succeeded"


def test_a_missing_queue_is_made_only_if_asked(client):
    app = App()
    app.task("made", create={"max_attempts": 2})(print)
    app.task("missing")(print)
    with pytest.raises(felix_fila.NotFound, match=r"create missing.*create=True"), app.running():
        pytest.fail("the worker started")
    with app.running(["made"]):
        assert client.admin.inspect_queue("made").settings["max_attempts"] == 2


def test_mistakes_in_an_app_are_named():
    app = App()
    with pytest.raises(felix_fila.Invalid, match="no task to run"):
        app.run()
    with pytest.raises(TypeError, match="name of its queue"):
        app.task(print)
    with pytest.raises(TypeError, match="no option 'concurency'"):
        app.task("jobs", concurency=2)(print)
    with pytest.raises(felix_fila.Invalid, match="concurrency is 0"):
        app.task("jobs", concurrency=0)(print)
    app.task("jobs", processes=True)(lambda job: None)
    with pytest.raises(felix_fila.Invalid, match="has a task already"):
        app.task("jobs")(print)
    with pytest.raises(felix_fila.Invalid, match="a module's own function"):
        app.running()
    with pytest.raises(felix_fila.Invalid, match=r"no task for \['other'\]"):
        app.running(["other"])
    with pytest.raises(TypeError, match='no option "adr"'):
        App(adr="localhost")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="it has no task groups")
def test_a_subtask_can_choose_the_outcome(client):
    async def give_up():
        raise felix_fila.DeadLetter("no such user")

    async def handler(job):
        async with asyncio.TaskGroup() as group:
            group.create_task(give_up())

    assert outcome(client, handler).state == "dead"


async def test_a_cancelled_coroutine_may_clean_up_while_its_worker_stops(client):
    app, started, cancelled, cleaned = App(), asyncio.Event(), asyncio.Event(), []

    @app.task("jobs")
    async def endless(job):
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            cancelled.set()
            await asyncio.sleep(0.3)
            cleaned.append(job.id)

    job = client.enqueue("jobs")
    async with (worker := app.running()):
        await started.wait()
        job.cancel()
        await cancelled.wait()
    assert cleaned == [job.id]
    with pytest.raises(felix_fila.Invalid, match="has run already"), worker:
        pass
