"""Felix and Debian's nats-server, set up alike so that one test can run against either."""

import json
import re
import secrets
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from support.launcher import Launcher
from support.wait import PATIENCE, wait_for

Auth = Literal["token", "password"] | None

USER = "app"
CLIENT_GRANTS = ["--grant=publish:*", "--grant=subscribe:*", "--grant=group:*"]
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker"
    " -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    " -keyout broker.key -out broker.crt"
)


@dataclass
class Server:
    addr: str
    websocket_addr: str
    process: subprocess.Popen[bytes]
    secret: str | None
    """The token or the password, if it asks for one."""
    certificate: Path | None
    """What to trust, if it speaks TLS."""

    def url(self, transport: str = "tcp") -> str:
        plain, secure, addr = {
            "tcp": ("nats", "tls", self.addr),
            "websocket": ("ws", "wss", self.websocket_addr),
        }[transport]
        if not self.certificate:
            return f"{plain}://{addr}"
        # Clients check a server that they are told of by address against the name they were given.
        return f"{secure}://{addr.replace('127.0.0.1', 'localhost')}"

    def info(self) -> Any:
        host, port = self.addr.split(":")
        with socket.create_connection((host, int(port)), PATIENCE) as peer, peer.makefile() as text:
            return json.loads(text.readline().removeprefix("INFO"))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Servers:
    """Starts servers of one kind. Each method returns once they are ready."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        subprocess.run(CERTIFICATE.split(), cwd=launcher.dir, capture_output=True, check=True)
        self._certificate, self._key = launcher.dir / "broker.crt", launcher.dir / "broker.key"

    def one(self, *, auth: Auth = None, tls: bool = False) -> Server:
        raise NotImplementedError

    def cluster(self) -> list[Server]:
        """Three that know of each other, and ask for a token."""
        servers = self._three()
        wait_for(
            lambda: all(len(it.info().get("connect_urls", [])) == 3 for it in servers),
            "each server to name all three",
        )
        return servers

    def _three(self) -> list[Server]:
        raise NotImplementedError

    def close(self) -> None:
        self._launcher.close()


class FelixServers(Servers):
    def one(self, *, auth: Auth = None, tls: bool = False) -> Server:
        felix = self._launcher.felix(self._settings(tls), auth=auth is not None)
        addr = felix.listener("nats_bind")
        return Server(addr, addr, felix.process, felix.api_key, self._certificate if tls else None)

    def _three(self) -> list[Server]:
        fila = self._launcher.fila(auth=True)
        own = fila.cli("auth", "create", "felix", "--grant=broker:*", *CLIENT_GRANTS).strip()
        key = fila.cli("auth", "create", USER, *CLIENT_GRANTS).strip()
        settings = self._settings(tls=True) | {
            "auth_enabled": "true",
            "controlplane_url": fila.url,
            "controlplane_api_key": own,
        }
        brokers = [self._launcher.felix(settings) for _ in range(3)]
        addrs = [felix.listener("nats_bind") for felix in brokers]
        return [
            Server(addr, addr, felix.process, key, self._certificate)
            for addr, felix in zip(addrs, brokers, strict=True)
        ]

    def _settings(self, tls: bool) -> dict[str, str]:
        files = {"tls_cert_file": str(self._certificate), "tls_key_file": str(self._key)}
        return {"nats_bind": "127.0.0.1:0"} | (files if tls else {})


class NatsServers(Servers):
    def __init__(self, launcher: Launcher) -> None:
        super().__init__(launcher)
        self._started: list[subprocess.Popen[bytes]] = []

    def one(self, *, auth: Auth = None, tls: bool = False) -> Server:
        return self._start(auth, secrets.token_hex(16), tls, {})[0]

    def _three(self) -> list[Server]:
        secret, servers = secrets.token_hex(16), []
        routes: list[str] = []
        # Without TLS, unlike Felix's. Clients distrust the addresses that come before TLS begins,
        # and nats-server sends them again only from 2.12 on.
        for _ in range(3):
            cluster = {"name": "interop", "listen": "127.0.0.1:-1", "routes": routes}
            server, log = self._start("token", secret, False, {"cluster": cluster})
            servers.append(server)
            routes.append(f"nats://{_listener(log, 'route connections')}")
        return servers

    def _start(
        self, auth: Auth, secret: str, tls: bool, more: dict[str, Any]
    ) -> tuple[Server, Path]:
        program = shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin")
        if not program:
            raise FileNotFoundError("install the nats-server package")
        pair = {"cert_file": str(self._certificate), "key_file": str(self._key)}
        files: dict[str, Any] = {"tls": pair | {"timeout": PATIENCE}}
        settings: dict[str, Any] = {"listen": "127.0.0.1:-1"} | more | (files if tls else {})
        settings["websocket"] = {"listen": "127.0.0.1:-1"} | (files if tls else {"no_tls": True})
        if auth:
            user = {"user": USER} if auth == "password" else {}
            settings["authorization"] = {auth: secret, "timeout": PATIENCE} | user
        config = self._launcher.dir / f"nats-server-{len(self._started)}.conf"
        config.write_text(json.dumps(settings, indent=1))
        log = config.with_suffix(".log")
        with log.open("wb") as output:
            process = subprocess.Popen([program, "--config", config], stderr=output)
        self._started.append(process)

        def is_ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"nats-server exited:\n{log.read_text()}")
            return "Server is ready" in log.read_text()

        wait_for(is_ready, "nats-server to be ready")
        addrs = _listener(log, "client connections"), _listener(log, "websocket clients")
        certificate = self._certificate if tls else None
        return Server(*addrs, process, secret if auth else None, certificate), log

    def close(self) -> None:
        for process in self._started:
            process.kill()
            process.wait()
        super().close()


def _listener(log: Path, what: str) -> str:
    line = re.compile(rf"Listening for {what} on (?:\w+://)?(\S+)\n")
    return wait_for(lambda: line.search(log.read_text()), f"a listener for {what}")[1]
