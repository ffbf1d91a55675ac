"""Real brokers for every suite. `INTEROP_BIN` names the directory of `fila` and `felix`."""

import os
from collections.abc import Iterator
from contextlib import closing

import pytest

from support.broker import Felix, Fila
from support.launcher import Launcher

# No client may pick up the developer's account or proxy, or look for either on the network.
for variable in list(os.environ):
    if variable.startswith("AWS_") or variable.lower().endswith("_proxy"):
        del os.environ[variable]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull


def _launcher(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Launcher]:
    with closing(Launcher(tmp_path_factory.mktemp("brokers"))) as launcher:
        yield launcher


# Each starts brokers that last for one test, one file or the whole run.
launch = pytest.fixture(_launcher, name="launch")
launch_for_module = pytest.fixture(_launcher, name="launch_for_module", scope="module")
launch_for_session = pytest.fixture(_launcher, name="launch_for_session", scope="session")


@pytest.fixture(scope="module")
def fila(launch_for_module: Launcher) -> Fila:
    return launch_for_module.fila()


@pytest.fixture(scope="module")
def fila_with_auth(launch_for_module: Launcher) -> Fila:
    return launch_for_module.fila(auth=True)


@pytest.fixture(scope="module")
def fila_cluster(launch_for_module: Launcher) -> list[Fila]:
    return launch_for_module.fila_cluster()


@pytest.fixture(scope="module")
def felix(launch_for_module: Launcher) -> Felix:
    return launch_for_module.felix()


@pytest.fixture(scope="module")
def felix_with_auth(launch_for_module: Launcher) -> Felix:
    return launch_for_module.felix(auth=True)
