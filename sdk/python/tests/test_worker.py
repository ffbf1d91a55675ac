"""`felix-fila worker`, as a process."""

import os
import signal
import sys
from pathlib import Path

import pytest
from support import PATIENCE, until

# Calls through `PyDLL` keep the interpreter's lock, as a long computation in C does. This one
# goes back to sleep after a signal, so Python never gets to see that.
HOLD = "import ctypes; ctypes.PyDLL(None).system(b'exec sleep %d >/dev/null 2>&1')"


def running(client, payload=b""):
    """A job whose handler has begun, as its first report of progress shows."""
    job = client.enqueue("jobs", payload)
    until(lambda: job.get().progress)
    return job


def is_gone(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_handler_that_holds_the_interpreter_keeps_its_lease(client, worker, kind):
    worker(f"""
        @app.task("jobs", lease=2, concurrency=2)
        {kind} compute(job):
            {HOLD % 5}
            return job.attempt
    """)
    assert client.enqueue("jobs").result(PATIENCE) == 1


@pytest.mark.parametrize("processes", [False, True])
def test_sigterm_finishes_the_running_job_and_starts_no_other(client, worker, tmp_path, processes):
    process = worker(f"""
        @app.task("jobs", processes={processes})
        def wait(job):
            job.progress(0.5)
            while not os.path.exists("go"):
                time.sleep(0.01)
            return os.getpid()
    """)
    first, second = running(client), client.enqueue("jobs")
    os.killpg(process.pid, signal.SIGTERM)
    assert any("stopping once" in line for line in process.stderr)
    (tmp_path / "go").touch()
    assert process.wait(PATIENCE) == 0
    assert (first.result() != process.pid) == processes
    assert (second.get().state, second.get().attempt) == ("waiting", 0)
    until(lambda: is_gone(first.result()))


@pytest.mark.parametrize(
    ("options", "kind", "stuck"),
    [
        ("", "async def", "await asyncio.sleep(600)"),
        ("", "async def", "time.sleep(600)"),
        ("", "def", "time.sleep(600)"),
        ("", "def", "sum(range(1 << 60))"),
        ("processes=True", "def", "sum(range(1 << 60))"),
    ],
)
def test_ctrl_c_ends_the_worker_and_returns_its_job(client, worker, options, kind, stuck):
    process = worker(f"""
        @app.task("jobs", {options})
        {kind} stuck(job):
            job.progress(0.5)
            {stuck}
    """)
    job = running(client)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    assert (job.get().state, job.get().attempt) == ("waiting", 0)
    assert "Traceback" not in process.stderr.read()


def test_a_process_that_dies_or_is_cancelled_costs_only_its_own_job(client, worker, tmp_path):
    client.admin.update_queue("jobs", max_attempts=1)
    process = worker("""
        @app.task("jobs", processes=True, concurrency=2)
        async def heavy(job):
            pathlib.Path(job.text()).write_text(str(os.getpid()))
            await job.progress(0.5)
            if job.text() == "crash":
                os.kill(os.getpid(), 9)
            if job.text() == "raise":
                raise felix_fila.DeadLetter(job.queue)
            if job.text() != "quick":
                time.sleep(600)
            return {"key": job.key}
    """)
    slow = running(client, "slow")
    assert client.enqueue("jobs", "crash").wait(PATIENCE).error.endswith("killed by signal 9")
    assert client.enqueue("jobs", "raise").wait(PATIENCE).error.endswith("DeadLetter: jobs")
    assert client.enqueue("jobs", "quick", key="acme").result(PATIENCE) == {"key": "acme"}
    assert slow.get().state == "running"
    slow.cancel()
    until(lambda: is_gone((tmp_path / "slow").read_text()))

    running(client, "orphan")
    process.kill()
    until(lambda: is_gone((tmp_path / "orphan").read_text()))


def test_a_task_may_fork_and_signal_its_children(client, worker):
    worker("""
        import multiprocessing

        def nap(ready):
            ready.set()
            time.sleep(600)

        @app.task("jobs")
        def forks(job):
            context = multiprocessing.get_context("fork")
            ready = context.Event()
            child = context.Process(target=nap, args=(ready,))
            child.start()
            ready.wait()
            child.terminate()
            child.join()
            return child.exitcode
    """)
    assert [client.enqueue("jobs").result(PATIENCE) for _ in range(2)] == [-signal.SIGTERM] * 2


def test_a_worker_whose_queue_is_deleted_exits_with_the_reason(client, worker):
    process = worker("""
        app.task("jobs")(print)
        app.task("other", create=True)(print)
    """)
    client.enqueue("jobs").result(PATIENCE)
    until(lambda: len(client.admin.list_queues()) == 2)
    client.admin.delete_queue("jobs")
    assert process.wait(PATIENCE) == 1
    assert "jobs" in process.stderr.read().splitlines()[-1]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("nothing:app", "there is no module nothing"),
        ("tasks.py", "not the name of a module"),
        ("tasks:os", "has no felix_fila.App called os"),
        ("broken", "No module named 'absent'"),
        ("tasks", "start it with `fila serve`"),
    ],
)
def test_what_keeps_a_worker_from_starting_is_named(brokers, run, tmp_path, target, message):
    app = "import os, felix_fila\napp = felix_fila.App()\napp.task('jobs')(print)"
    (tmp_path / "tasks.py").write_text(app)
    (tmp_path / "broken.py").write_text("import absent")
    brokers.fila.process.kill()
    brokers.fila.process.wait()
    process = run(Path(sys.executable).name, "-m", "felix_fila", "worker", target)
    assert process.wait(PATIENCE) != 0
    assert message in process.stderr.read().splitlines()[-1]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_signals_work_when_the_application_has_a_handler_of_its_own(client, worker, number, status):
    process = worker("""
        import signal

        @app.task("jobs")
        async def listen(job):
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, print)
    """)
    client.enqueue("jobs").result(PATIENCE)
    process.send_signal(number)
    assert process.wait(PATIENCE) == status


def test_a_process_survives_an_early_sigterm_and_keeps_its_output(client, worker, tmp_path):
    process = worker("""
        import atexit, logging, multiprocessing

        if multiprocessing.current_process().name != "MainProcess":
            atexit.register(print, "exit hook")
            pathlib.Path("importing").touch()
            while not os.path.exists("go"):
                time.sleep(0.01)

        @app.task("jobs", processes=True)
        def talk(job):
            print("printed")
            logging.info("logged")
    """)
    job = client.enqueue("jobs")
    until((tmp_path / "importing").exists)
    os.killpg(process.pid, signal.SIGTERM)
    (tmp_path / "go").touch()
    assert (process.wait(PATIENCE), job.get().state) == (0, "succeeded")
    assert process.stdout.read() == "printed\nexit hook\n"
    assert "INFO root: logged" in process.stderr.read()
