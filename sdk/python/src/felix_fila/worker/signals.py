"""SIGTERM and Ctrl-C, for a worker that has the process to itself."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .._native import Shutdown
from .logs import log

_undo = ExitStack()
# A task may fork, and its child's signals must act as usual.
os.register_at_fork(after_in_child=_undo.close)


@contextmanager
def watched(shutdown: Shutdown) -> Iterator[None]:
    """Has both signals stop the worker.

    The native module acts on them whatever Python is doing, but can install its handlers only once
    in a process. So these act too.
    """

    def drain(*_: object) -> None:
        shutdown.drain()
        log.info("stopping once the running jobs are done")

    with _undo:
        for number, handler in [
            (signal.SIGTERM, drain),
            (signal.SIGINT, lambda *_: shutdown.interrupt()),
        ]:
            _undo.callback(signal.signal, number, signal.signal(number, handler))
        shutdown.watch_signals()
        try:
            yield
        finally:
            shutdown.stop_watching()
