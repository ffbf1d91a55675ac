"""Brokers for an application's tests. With pytest, the fixture `brokers` gives them."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from typing import TYPE_CHECKING

from .client import close_all
from .errors import Unavailable

if TYPE_CHECKING:
    from typing_extensions import Self

ANY_PORT = "127.0.0.1:0"
SOURCES = {"felix": "broker-felix/server", "fila": "queue-fila/server"}
PREFIXES = ("FELIX_", "FILA_")
# Seconds that a broker has to get ready.
PATIENCE = 60


class Broker:
    """One `felix serve` or `fila serve`, with its files in `directory`, until the end of `with`."""

    def __init__(self, name: str, directory: Path, settings: Mapping[str, str]) -> None:
        if not (program := shutil.which(name)):
            raise Unavailable(
                f"`{name}` is not on the PATH. In a clone of Felix and Fila, install it with "
                f"`cargo install --locked --path {SOURCES[name]}`"
            )
        directory.mkdir(parents=True, exist_ok=True)
        self.name = name
        self._log = directory / "log"
        # An empty file keeps it from the machine's own configuration.
        config = directory / "config"
        config.touch()
        env = {key: value for key, value in os.environ.items() if not key.startswith(PREFIXES)}
        env.pop("RUST_LOG", None)
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [os.path.abspath(program), "serve", "--config", config],
                cwd=directory,
                env=env | dict(settings),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def listener(self, key: str) -> str:
        """The address of the listener that the setting `key` names, once it is bound."""
        line = re.compile(rf" listening key={re.escape(key)} addr=(\S+)\n")
        deadline = time.monotonic() + PATIENCE
        while not (found := line.search(self.log)):
            self._pause(deadline)
        return found[1]

    def wait_until_ready(self) -> None:
        addr = self.listener("metrics_bind" if self.name == "felix" else "http.listen_addr")
        deadline = time.monotonic() + PATIENCE
        while not _is_ready(addr):
            self._pause(deadline)

    def _pause(self, deadline: float) -> None:
        if self.process.poll() is not None or time.monotonic() > deadline:
            raise Unavailable(f"{self.name} did not start:\n{self.log}")
        time.sleep(0.01)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()


def _is_ready(addr: str) -> bool:
    connection = HTTPConnection(addr, timeout=PATIENCE)
    try:
        connection.request("GET", "/ready")
        with connection.getresponse() as response:
            return response.status == 200
    except OSError:
        return False
    finally:
        connection.close()


class Brokers:
    """A new Felix and a new Fila from the `PATH`, joined so that topics work, for a `with` block.

    Inside it, `FELIX_ADDR` and the other variables point at them, so every client and `App` that
    was given no address uses them, even one made before. `settings` are further variables for
    the brokers, such as `FELIX_ACK_ON_COMMIT="true"`.
    """

    felix: Broker
    fila: Broker
    env: dict[str, str]
    """The variables that lead a client to them."""

    def __init__(self, **settings: str) -> None:
        key = settings.get("FILA_AUTH_BOOTSTRAP_APIKEY")
        self._settings = ({"FELIX_CONTROLPLANE_API_KEY": key} if key else {}) | settings

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="felix-fila-")))
            self.fila = self._start(
                stack,
                directory / "fila",
                FILA_DATA_DIR="data",
                FILA_SERVER_LISTEN_ADDR=ANY_PORT,
                FILA_HTTP_LISTEN_ADDR=ANY_PORT,
            )
            self.felix = self._start(
                stack,
                directory / "felix",
                FELIX_STATE_DIR="data",
                FELIX_QUIC_BIND=ANY_PORT,
                FELIX_METRICS_BIND=ANY_PORT,
                FELIX_CONTROLPLANE_URL=f"http://{self.fila.listener('http.listen_addr')}",
            )
            self.env = {
                "FELIX_ADDR": self.felix.listener("quic_bind"),
                # Clients find the broker's development certificate there.
                "FELIX_STATE_DIR": str(directory / "felix/data"),
                "FILA_ADDR": self.fila.listener("server.listen_addr"),
            }
            stack.callback(_redirect, _redirect(self.env))
            self._stack = stack.pop_all()
        return self

    def _start(self, stack: ExitStack, directory: Path, **settings: str) -> Broker:
        name = directory.name
        own = {key: value for key, value in self._settings.items() if key.startswith(name.upper())}
        broker = stack.enter_context(Broker(name, directory, settings | own))
        broker.wait_until_ready()
        return broker

    def __exit__(self, *exception: object) -> None:
        self._stack.close()


def _redirect(env: Mapping[str, str]) -> dict[str, str]:
    """Has every client connect anew by these variables, and gives those that they replace."""
    close_all()
    before = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith(PREFIXES)}
    os.environ.update(env)
    return before
