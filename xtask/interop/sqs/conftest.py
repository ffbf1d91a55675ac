"""A test that takes `sqs` runs with auth off, with it on, and across the nodes of a cluster."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import pytest

from sqs.clients import Queue, connect, master_key, mint
from support.broker import Fila
from support.launcher import Launcher


class InTurn:
    """Sends each call to the next node, so that two in three go to one that does not lead."""

    def __init__(self, clients: list[Any]) -> None:
        self.exceptions = clients[0].exceptions
        self._clients = cycle(clients)

    def __getattr__(self, name: str) -> Any:
        return getattr(next(self._clients), name)


@pytest.fixture(scope="session", params=["open", "auth", "cluster"])
def nodes(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[list[Fila]]:
    launch = Launcher(tmp_path_factory.mktemp("sqs"))
    try:
        if request.param == "cluster":
            yield launch.fila_cluster(master_key(launch.dir), auth=True)
        else:
            yield [launch.fila(master_key(launch.dir), auth=request.param == "auth")]
    finally:
        launch.close()


@pytest.fixture(scope="session")
def broker(nodes: list[Fila]) -> Fila:
    return nodes[0]


@pytest.fixture(scope="session")
def sqs(nodes: list[Fila]) -> Any:
    key = mint(nodes[0])
    return InTurn([connect(node, key) for node in nodes])


@pytest.fixture
def queue(sqs: Any) -> Queue:
    return Queue(sqs)


@pytest.fixture
def fifo(sqs: Any) -> Queue:
    return Queue(sqs, fifo=True, ContentBasedDeduplication="true")
