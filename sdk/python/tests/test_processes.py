"""A client through forks, signals and the end of its program."""

import inspect
import signal
import sys
from pathlib import Path

import pytest
from support import PATIENCE, until


@pytest.fixture
def script(run):
    def script(source, **env):
        head = "import asyncio, os, threading, felix_fila\nclient = felix_fila.Client()\n"
        return run(Path(sys.executable).name, "-c", head + inspect.cleandoc(source), **env)

    return script


@pytest.mark.parametrize("io_threads", ["0", "1"])
def test_a_client_works_in_every_child_of_a_fork_and_still_in_the_parent(
    client, script, io_threads
):
    process = script(
        """
        news = client.subscribe("news")
        client.enqueue("jobs", "before")
        children = []
        for number in range(8):
            if not (child := os.fork()):
                client.enqueue("jobs", number)
                client.admin.set_config(f"child.{number}", "here")
                client.publish("news", number, ack=False)
                try:
                    news.next()
                except felix_fila.Invalid as error:
                    raise SystemExit(0 if "before a fork" in str(error) else 1)
            children.append(child)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 8
        client.enqueue("jobs", "after")
        print(*sorted(news.next().json() for _ in children))
        """,
        FELIX_IO_RUNTIME_THREADS=io_threads,
    )
    assert (process.wait(PATIENCE), process.stdout.read()) == (0, "0 1 2 3 4 5 6 7\n")
    sent = sorted(message.text() for message in client.admin.peek("jobs", 20))
    assert sent == [*"01234567", "after", "before"]
    assert len(client.admin.list_config("child.")) == 8


def test_a_fork_while_other_threads_are_in_calls(client, script):
    source = """
        def busy():
            while True:
                client.cache.put("a", "b")
                client.admin.list_queues()
        for _ in range(3):
            threading.Thread(target=busy, daemon=True).start()
        children = []
        for number in range(12):
            if not (child := os.fork()):
                client.enqueue("jobs", number)
                client.admin.list_queues()
                os._exit(client.cache.get("none") is not None)
            children.append(child)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 12
    """
    # The locks that matter are held as a program starts and connects.
    for _ in range(8):
        assert script(source).wait(PATIENCE) == 0
    assert client.admin.inspect_queue("jobs").summary.depth == 8 * 12


@pytest.mark.parametrize(
    "call",
    [
        "client.subscribe('news').next()",
        "asyncio.run(felix_fila.connect().subscribe('news').next())",
    ],
)
def test_ctrl_c_interrupts_a_wait_and_the_broker_is_told(client, script, call):
    # A shell starts a background job with SIGINT ignored, and Python then leaves it so.
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = script(f"{handler}; {call}")
    until(lambda: client.felix_admin.stats().subscriber_count)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == -signal.SIGINT
    assert process.stderr.read().endswith("KeyboardInterrupt\n")
    until(lambda: not client.felix_admin.stats().subscriber_count)


def test_a_program_that_just_ends_has_sent_its_events(client, script):
    news = client.subscribe("news")
    process = script("for number in range(500): client.publish('news', number, ack=False)")
    assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")
    assert [news.next(PATIENCE).json() for _ in range(500)] == list(range(500))
