"""Every test here runs against Felix and against nats-server."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from core_nats.servers import FelixServers, NatsServers, Server, Servers
from support.launcher import Launcher


@pytest.fixture(scope="module")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(scope="module", params=["felix", "nats-server"])
def kind(request: pytest.FixtureRequest) -> str:
    return str(request.param)


def _servers(kind: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Servers]:
    launcher = Launcher(tmp_path_factory.mktemp(kind))
    with closing(FelixServers(launcher) if kind == "felix" else NatsServers(launcher)) as servers:
        yield servers


# Each starts servers that last for one test, or for one file.
servers = pytest.fixture(_servers, name="servers")
servers_for_module = pytest.fixture(_servers, name="servers_for_module", scope="module")


@pytest.fixture(scope="module")
def server(servers_for_module: Servers) -> Server:
    return servers_for_module.one()


@pytest.fixture(scope="module")
def tls_server(servers_for_module: Servers) -> Server:
    return servers_for_module.one(tls=True)


@pytest.fixture(params=["tcp", "websocket"])
def transport(request: pytest.FixtureRequest) -> str:
    return str(request.param)
