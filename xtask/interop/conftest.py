"""Real brokers, and a browser. `INTEROP_BIN` names the directory of `fila` and `felix`."""

import os
from collections.abc import Iterator
from contextlib import closing

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from support.broker import Felix, Fila
from support.browser import launch_chromium
from support.launcher import Launcher
from support.wait import PATIENCE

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


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright, closing(launch_chromium(playwright)) as browser:
        yield browser


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A tab that fails its test if a script throws, or breaks the content security policy."""
    faults: list[str] = []
    with closing(browser.new_page(ignore_https_errors=True)) as page:
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: faults.append(line.text) if line.type == "error" else None)
        yield page
    # Chromium reports each refused request too, and tests cause those on purpose.
    assert not [fault for fault in faults if not fault.startswith("Failed to load resource")]
