"""A loopback proxy whose connections can be cut, as a failing network cuts them."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Wire:
    def __init__(self, target_url: str) -> None:
        target = urlsplit(target_url)
        self._target = (target.hostname, target.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._ends: list[socket.socket] = []
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection((self._target[0], self._target[1] or 80))
                self._ends += [near, far]
                for ends in [(near, far), (far, near)]:
                    threading.Thread(target=_relay, args=ends, daemon=True).start()

    def cut(self) -> None:
        """Ends every open connection, wherever it has got to. New ones still get through."""
        while self._ends:
            _end(self._ends.pop())

    def close(self) -> None:
        _end(self._listener)
        self.cut()


def _relay(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    _end(sink)


def _end(end: socket.socket) -> None:
    with suppress(OSError), end:
        end.shutdown(socket.SHUT_RDWR)
