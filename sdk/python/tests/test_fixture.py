"""The fixture `brokers`, as an application's tests use it."""

import os

import pytest

import felix_fila
from felix_fila.testing import Brokers

TESTS = """
import felix_fila, pytest

client = felix_fila.Client()

@pytest.mark.parametrize("run", [1, 2])
def test_starts_empty(brokers, run):
    assert (client.admin.list_queues(), client.cache.get("a")) == ([], None)
    client.admin.create_queue("emails")
    client.cache.put("a", "b")
"""


def test_each_test_has_brokers_of_its_own_whatever_the_environment_says(pytester, monkeypatch):
    monkeypatch.setenv("FILA_ADDR", "127.0.0.1:1")
    monkeypatch.setenv("FELIX_AUTH_ENABLED", "true")
    pytester.makepyfile(TESTS)
    pytester.runpytest_subprocess().assert_outcomes(passed=2)


def test_it_says_how_to_install_the_brokers(pytester, monkeypatch):
    monkeypatch.setenv("PATH", str(pytester.path))
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(["*`fila` is not on the PATH*cargo install --locked --path*"])


def test_nothing_is_left_behind():
    before = dict(os.environ)
    with Brokers() as brokers:
        state = brokers.env["FELIX_STATE_DIR"]
    assert None not in (brokers.felix.process.poll(), brokers.fila.process.poll())
    assert (dict(os.environ), os.path.exists(state)) == (before, False)


def test_a_broker_that_cannot_start_shows_its_log():
    with pytest.raises(felix_fila.Unavailable, match="FELIX_ACK_ON_COMMIT"):
        Brokers(FELIX_ACK_ON_COMMIT="perhaps").__enter__()
