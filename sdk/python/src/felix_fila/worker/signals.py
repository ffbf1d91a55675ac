"""SIGTERM and Ctrl-C, for a worker that has the process to itself."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .._native import Shutdown

_undo = ExitStack()
# A task may fork, and its child's signals must not stop the worker.
os.register_at_fork(after_in_child=_undo.close)


@contextmanager
def watched(shutdown: Shutdown) -> Iterator[None]:
    """Passes both signals to the native module, which acts on them whatever Python is doing."""
    try:
        with _undo:
            before = signal.set_wakeup_fd(shutdown.watch_signals(), warn_on_full_buffer=False)
            _undo.callback(signal.set_wakeup_fd, before)
            for number in (signal.SIGINT, signal.SIGTERM):
                _undo.callback(signal.signal, number, signal.signal(number, lambda *_: None))
            yield
    finally:
        shutdown.stop_watching()
