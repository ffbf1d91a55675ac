import asyncio
import inspect
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import felix_fila

pytest_plugins = ["pytester"]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs an `async` test in a loop of its own."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    asyncio.run(
        test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
    )
    return True


@pytest.fixture
def client(brokers):
    """A blocking client, and the queue `jobs`, which retries at once."""
    with felix_fila.Client() as client:
        client.admin.create_queue("jobs", backoff=0)
        yield client


@pytest.fixture
def run(tmp_path):
    """Starts a program of this Python's environment, in a process group of its own."""
    started = []

    def run(program, *args, cwd=tmp_path, **env):
        process = subprocess.Popen(
            [Path(sys.executable).with_name(program), *args],
            cwd=cwd,
            env=os.environ | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield run
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        print(*process.communicate(), sep="\n")


@pytest.fixture
def worker(run, tmp_path):
    """Starts `felix-fila worker` on a module that has these tasks."""

    def worker(tasks, *args):
        head = "import asyncio, os, pathlib, time\nimport felix_fila\napp = felix_fila.App()\n"
        (tmp_path / "tasks.py").write_text(head + inspect.cleandoc(tasks))
        return run("felix-fila", "worker", "tasks:app", *args)

    return worker
