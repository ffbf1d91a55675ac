"""Starting brokers, and ending all that were started."""

import os
import secrets
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import TypeVar

from .broker import Broker, Felix, Fila

B = TypeVar("B", bound=Broker)
Settings = Mapping[str, str] | None

_networks = count(1)


class Launcher:
    """Each method returns once what it started is ready."""

    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.started: list[Broker] = []

    def fila(self, settings: Settings = None, *, auth: bool = False) -> Fila:
        broker = self._spawn(Fila, settings, _secret(auth))
        broker.wait_until_ready()
        return broker

    def felix(self, settings: Settings = None, *, auth: bool = False) -> Felix:
        broker = self._spawn(Felix, settings, _secret(auth))
        broker.wait_until_ready()
        return broker

    def fila_cluster(self, settings: Settings = None, *, auth: bool = False) -> list[Fila]:
        """Three nodes. Each cluster has loopback addresses of its own, so ports can be fixed."""
        network = f"127.{1 + os.getpid() % 250}.{next(_networks)}"
        peers = {number: f"{network}.{number}:26557" for number in (1, 2, 3)}
        shared = {"cluster.peers": ",".join(f"{n}={addr}" for n, addr in peers.items())}
        shared |= settings or {}
        key = _secret(auth)
        nodes = [
            self._spawn(Fila, {"cluster.node_id": str(n), "cluster.listen_addr": at} | shared, key)
            for n, at in peers.items()
        ]
        for node in nodes:
            node.wait_until_ready()
        return nodes

    def _spawn(self, kind: type[B], settings: Settings, api_key: str | None) -> B:
        directory = self.dir / f"{kind.name}-{len(self.started)}"
        directory.mkdir()
        auth = {"auth.enabled": "true", "auth.bootstrap_apikey": api_key} if api_key else {}
        broker = kind(directory, auth | dict(settings or {}), api_key)
        self.started.append(broker)
        return broker

    def close(self) -> None:
        for broker in self.started:
            broker.kill()
        panicked = [log for broker in self.started if "panicked at" in (log := broker.log())]
        assert not panicked, panicked[0]


def _secret(auth: bool) -> str | None:
    return secrets.token_hex(32) if auth else None
