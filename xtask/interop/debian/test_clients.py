"""Debian's own SQS clients, each through a round trip with auth on.

They run only when this directory is named, as `docs/contributing.md` shows.
"""

import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest

from sqs.clients import master_key, mint

HERE = Path(__file__).parent
BODY = 'zoë <&> "a+b" 100%'
GO = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": "0"}


@pytest.fixture(scope="module")
def run(launch_for_module):
    broker = launch_for_module.fila(master_key(launch_for_module.dir), auth=True)
    key = mint(broker)
    variables = {
        "AWS_ACCESS_KEY_ID": key.id,
        "AWS_SECRET_ACCESS_KEY": key.secret,
        "AWS_DEFAULT_REGION": "eu-west-1",
        "ENDPOINT": broker.url,
        "BODY": BODY,
    }

    def run(*command):
        env = os.environ | GO | variables | {"QUEUE": secrets.token_hex(6)}
        # Debian's Python programs must not see this environment's packages.
        env.pop("PYTHONPATH", None)
        done = subprocess.run(command, cwd=HERE, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout

    run.endpoint = broker.url
    return run


@pytest.mark.parametrize(
    ("lint", "program"),
    [
        ("go vet sdk_v1.go", "go run sdk_v1.go"),
        ("go vet sdk_v2.go", "go run sdk_v2.go"),
        ("php -l async_aws.php", "php async_aws.php"),
        ("ruby -wc sdk_v1.rb", "ruby sdk_v1.rb"),
    ],
)
def test_a_library(run, lint, program):
    """Each program prints the body that it received, and then how many messages are left."""
    run(*lint.split())
    assert run(*program.split()).splitlines() == [BODY, "0"]


def test_awscli(run):
    def aws(*args):
        return json.loads(run("/usr/bin/aws", "--endpoint-url", run.endpoint, "sqs", *args) or "{}")

    queue = ("--queue-url", aws("create-queue", "--queue-name", "cli")["QueueUrl"])
    aws("send-message", *queue, "--message-body", BODY)
    [message] = aws("receive-message", *queue, "--visibility-timeout", "0")["Messages"]
    assert message["Body"] == BODY
    aws("delete-message", *queue, "--receipt-handle", message["ReceiptHandle"])
    assert aws("receive-message", *queue) == {}
