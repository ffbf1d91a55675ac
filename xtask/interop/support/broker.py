"""A broker as a real process, on loopback ports of its own, in a scratch directory."""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import httpx

from .wait import PATIENCE, wait_for

LISTENING = re.compile(r" listening key=(\S+) addr=(\S+)\n")
BINARIES = Path(os.environ.get("INTEROP_BIN") or Path(__file__).parents[3] / "target/debug")


class Broker:
    """A running server. `settings` are by key, as in `{"scheduler.quantum": "10"}`."""

    name: ClassVar[str]
    # The keys of the listeners: the binary protocol's, the HTTP API's, and that with `/ready`.
    client_key: ClassVar[str]
    http_key: ClassVar[str]
    probe_key: ClassVar[str]
    dir_key: ClassVar[str]

    def __init__(self, directory: Path, settings: Mapping[str, str], api_key: str | None) -> None:
        self.dir = directory
        self.api_key = api_key
        """The bootstrap key, if auth is on."""
        ports = dict.fromkeys([self.client_key, self.http_key, self.probe_key], "127.0.0.1:0")
        self.settings = {**ports, **settings}
        self._spawn()

    def _spawn(self) -> None:
        with (self.dir / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [self._program(), "serve"],
                env=self._environment(self.settings),
                cwd=self.dir,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _program(self) -> Path:
        program = BINARIES.absolute() / self.name
        if not program.exists():
            raise FileNotFoundError(f"{program} is missing: build it, or set INTEROP_BIN")
        return program

    def _environment(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Only these settings, so that the developer's own do not reach the broker."""
        everything = {self.dir_key: str(self.dir / "data"), **settings}
        return {
            f"{self.name}_{key}".replace(".", "_").upper(): value
            for key, value in everything.items()
        }

    def log(self) -> str:
        return (self.dir / "log").read_text(errors="replace")

    def _listeners(self) -> dict[str, str]:
        return dict(LISTENING.findall(self.log()))

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(f"{self.name} exited:\n{self.log()}")
            up = self._listeners()
            if not {self.client_key, self.http_key, self.probe_key} <= up.keys():
                return False
            probe = f"http://{up[self.probe_key]}/ready"
            return httpx.get(probe, timeout=PATIENCE, trust_env=False, verify=False).is_success

        wait_for(is_ready, f"{self.name} to be ready")

    def listener(self, key: str) -> str:
        """`host:port` of the listener that the setting `key` asked for."""
        return wait_for(lambda: self._listeners().get(key), f"{self.name} to listen on {key}")

    @property
    def addr(self) -> str:
        """`host:port` of the binary protocol."""
        return self._listeners()[self.client_key]

    @property
    def url(self) -> str:
        """`http://host:port` of the HTTP APIs."""
        return f"http://{self._listeners()[self.http_key]}"

    def http(self) -> httpx.Client:
        """A client of the HTTP API that holds the bootstrap key."""
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False)

    def cli(self, *args: str, stdin: str = "") -> str:
        """What a client command prints. It has the bootstrap key, and must succeed."""
        settings = {"addr": self.addr} | ({"api_key": self.api_key} if self.api_key else {})
        done = subprocess.run(
            [self._program(), *args],
            env=self._environment(settings),
            cwd=self.dir,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(f"{self.name} {' '.join(args)}: {done.stderr}")
        return done.stdout

    def cli_json(self, *args: str) -> Any:
        """As `cli`, for a command that prints one JSON value when given `--json`."""
        return json.loads(self.cli(*args, "--json"))

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        """Kills it if it still runs, and starts it with the same files and ports."""
        self.kill()
        self.settings |= self._listeners()
        self._spawn()
        self.wait_until_ready()


class Fila(Broker):
    name = "fila"
    client_key = "server.listen_addr"
    http_key = probe_key = "http.listen_addr"
    dir_key = "data_dir"


class Felix(Broker):
    name = "felix"
    client_key = "quic_bind"
    http_key = "http_bind"
    probe_key = "metrics_bind"
    dir_key = "state_dir"
