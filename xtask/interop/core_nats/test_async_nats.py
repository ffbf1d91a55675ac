"""Unmodified async-nats. The checks are those of the program in `async-nats/`."""

import subprocess

import pytest

from support.broker import BINARIES
from support.wait import PATIENCE

PROGRAM = BINARIES.absolute().with_name("interop") / "debug/async-nats-checks"


def run(check, server, transport="tcp", **environment):
    command = [PROGRAM, check, server.url(transport), server.url(transport)]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=PATIENCE)
    return (done.stdout + done.stderr).decode().strip()


@pytest.mark.parametrize(
    "check", ["publish", "wildcards", "headers", "requests", "groups", "drain"]
)
def test_check(server, transport, check):
    assert run(check, server, transport) == "passed"


@pytest.mark.parametrize("auth", ["token", "password"])
def test_auth(servers, auth):
    server = servers.one(auth=auth)
    for transport in ["tcp", "websocket"]:
        assert run("requests", server, transport, **{auth.upper(): server.secret}) == "passed"
        for wrong in [{}, {auth.upper(): "wrong"}]:
            assert "AuthorizationViolation" in run("requests", server, transport, **wrong)


def test_tls(tls_server, transport):
    assert run("requests", tls_server, transport, CERTIFICATE=tls_server.certificate) == "passed"


def test_a_client_moves_to_a_server_that_it_was_told_of(servers):
    first, second, _ = servers.cluster()
    command = [PROGRAM, "reconnect", first.url(), second.url()]
    environment = {"TOKEN": first.secret}
    if first.certificate:
        environment["CERTIFICATE"] = first.certificate
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as program:
        try:
            assert program.stdout.readline() == "ready\n"
            first.kill()
            assert program.communicate(timeout=PATIENCE)[0] == "passed\n"
        finally:
            program.kill()
