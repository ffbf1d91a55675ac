import datetime
import json
from concurrent.futures import ThreadPoolExecutor

import botocore
import botocore.auth
import httpx
import pytest

from sqs.clients import SPEAKS_QUERY, Key, Queue, connect, master_key, mint, refused
from support.wait import wait_for


@pytest.fixture(scope="module")
def fila(launch_for_module):
    return launch_for_module.fila(master_key(launch_for_module.dir), auth=True)


@pytest.fixture(scope="module")
def admin(fila):
    return connect(fila)


def test_only_a_request_signed_by_an_sqs_key_gets_in(fila):
    key, api_key = mint(fila), fila.cli_json("auth", "create", "plain", "--grant=admin:*")
    for error, sqs in [
        ("SignatureDoesNotMatch", connect(fila, Key(key.id, key.secret[::-1]))),
        ("InvalidClientTokenId", connect(fila, Key())),
        ("InvalidClientTokenId", connect(fila, Key(**api_key))),
        ("InvalidClientTokenId", connect(fila, Key("bootstrap", fila.api_key))),
        ("MissingAuthenticationToken", connect(fila, key, signature_version=botocore.UNSIGNED)),
    ]:
        with refused(sqs, error):
            sqs.list_queues()
    bearer = fila.http().post("/", headers={"X-Amz-Target": "AmazonSQS.ListQueues"}, json={})
    assert bearer.json()["__type"].endswith("#IncompleteSignature")
    assert key.secret not in fila.log() + fila.cli("auth", "list")


@pytest.mark.parametrize(
    ("minutes", "saying"), [(-16, "expired"), (16, "not yet current"), (-10, None), (10, None)]
)
def test_a_signature_is_good_for_fifteen_minutes(fila, monkeypatch, minutes, saying):
    sqs = connect(fila)
    then = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=minutes)
    prepare = botocore.auth.SigV4Auth._modify_request_before_signing

    def prepare_at_that_time(signer, request):
        request.context["timestamp"] = then.strftime("%Y%m%dT%H%M%SZ")
        prepare(signer, request)

    monkeypatch.setattr(botocore.auth.SigV4Auth, prepare.__name__, prepare_at_that_time)
    if saying:
        with refused(sqs, "SignatureDoesNotMatch", saying):
            sqs.list_queues()
    else:
        assert sqs.list_queues()["ResponseMetadata"]["HTTPStatusCode"] == 200


def test_a_request_that_is_changed_after_signing_is_refused(fila, admin):
    queue = Queue(admin)

    def other_body(request, **_):
        request.body = request.body[::-1]

    def other_operation(request, **_):
        request.headers["X-Amz-Target"] = "AmazonSQS.DeleteQueue"

    # A Query request has no target to change. `test_query.py` adds one.
    for change in (other_body, other_operation)[: 1 if SPEAKS_QUERY else 2]:
        sqs = connect(fila)
        sqs.meta.events.register("before-send", change)
        with refused(sqs, "SignatureDoesNotMatch"):
            sqs.get_queue_attributes(QueueUrl=queue.url, AttributeNames=["All"])


def test_each_operation_needs_its_grant(fila, admin):
    queue, other = Queue(admin), Queue(admin)
    queue.send("x")
    handle = {"ReceiptHandle": queue.next(VisibilityTimeout=0)["ReceiptHandle"]}
    needs = [
        ("any", "get_queue_attributes", {"AttributeNames": ["All"]}),
        ("any", "list_queue_tags", {}),
        ("produce", "send_message", {"MessageBody": "x"}),
        ("consume", "receive_message", {}),
        ("consume", "delete_message", handle),
        ("admin", "set_queue_attributes", {"Attributes": {"DelaySeconds": "0"}}),
        ("admin", "tag_queue", {"Tags": {"a": "b"}}),
        ("admin", "untag_queue", {"TagKeys": ["a"]}),
        ("admin", "purge_queue", {}),
        ("admin", "delete_queue", {}),
    ]
    for kind in ("produce", "consume", "admin"):
        sqs = connect(fila, mint(fila, f"{kind}:{queue.name}"))
        assert sqs.list_queues()["QueueUrls"] == [queue.url]
        with refused(sqs, "AccessDenied"):
            sqs.get_queue_url(QueueName="missing")
        with refused(sqs, "AccessDenied"):
            sqs.create_queue(QueueName="new")
        for need, operation, parameters in needs:
            with refused(sqs, "AccessDenied"):
                getattr(sqs, operation)(QueueUrl=other.url, **parameters)
            if need in ("any", kind):
                getattr(sqs, operation)(QueueUrl=queue.url, **parameters)
            else:
                with refused(sqs, "AccessDenied", f"{need}:{queue.name}"):
                    getattr(sqs, operation)(QueueUrl=queue.url, **parameters)
    assert "tag_queue" in fila.log()


def test_moving_messages_needs_a_grant_for_where_they_go(fila, admin):
    dead, other = Queue(admin), Queue(admin)
    Queue(admin, RedrivePolicy=dead.as_dead_letter_queue(1))
    sqs = connect(fila, mint(fila, f"admin:{dead.name}", "consume:*"))
    policy = {"RedrivePolicy": other.as_dead_letter_queue(1)}
    with refused(sqs, "AccessDenied", f"produce:{other.name}"):
        sqs.set_queue_attributes(QueueUrl=dead.url, Attributes=policy)
    for terms in ({}, {"DestinationArn": other.arn}):
        with refused(sqs, "AccessDenied", "produce:"):
            sqs.start_message_move_task(SourceArn=dead.arn, **terms)
    api_key = fila.cli("auth", "create", "plain", f"--grant=admin:{dead.name}").strip()
    update = ("queue", "update", dead.name, f"--dead-letter-queue={other.name}")
    with pytest.raises(RuntimeError, match=f"produce:{other.name}"):
        fila.cli(*update, f"--api-key={api_key}")


def test_revoking_a_key_ends_its_poll(fila, admin):
    queue, key = Queue(admin), mint(fila)
    sqs = connect(fila, key)
    sqs.send_message(QueueUrl=queue.url, MessageBody="x")
    assert queue.next()["Attributes"]["SenderId"] == key.id
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(sqs.receive_message, QueueUrl=queue.url, WaitTimeSeconds=20)
        wait_for(lambda: fila.cli_json("queue", "inspect", queue.name)["consumers"], "the poll")
        fila.cli("auth", "revoke", key.id)
        with refused(sqs, "InvalidClientTokenId"):
            poll.result()


def test_keys_depend_on_the_master_key_which_is_never_stored(launch):
    fila = launch.fila(master_key(launch.dir), auth=True)
    lines = fila.cli("auth", "create", "app", "--sqs", "--grant=admin:*").split()
    variables = dict(line.split("=") for line in lines)
    key = Key(variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"])
    sqs = connect(fila, key)
    fila.restart()
    sqs.list_queues()
    master = (launch.dir / "master.key").read_text(encoding="utf-8-sig").strip()
    stored = b"".join(path.read_bytes() for path in fila.dir.rglob("*") if path.is_file())
    assert key.id.encode() in stored
    assert master.encode() not in stored and key.secret.encode() not in stored

    master_key(launch.dir)
    fila.restart()
    with refused(sqs, "InvalidClientTokenId", "sqs_master_key_file"):
        sqs.list_queues()
    del fila.settings["auth.sqs_master_key_file"]
    fila.restart()
    with pytest.raises(RuntimeError, match="sqs_master_key_file"):
        mint(fila)


def test_encryption_is_accepted_once_the_disk_is_declared_encrypted(launch):
    fila = launch.fila(master_key(launch.dir) | {"storage.encrypted": "true"}, auth=True)
    queue = Queue(connect(fila), KmsMasterKeyId="alias/jobs")
    fila.restart()
    found = queue.attributes()
    assert (found["KmsMasterKeyId"], found["KmsDataKeyReusePeriodSeconds"]) == ("alias/jobs", "300")


def test_what_is_malformed_is_told_so(launch):
    with httpx.Client(base_url=launch.fila().url, trust_env=False) as http:
        form = http.post("/", data={"Version": "2012-11-05"})
        assert (form.status_code, form.headers["content-type"]) == (400, "text/xml")
        assert "MissingAction" in form.text
        for operation, body, error in [
            ("Unheard", "{}", "InvalidAction"),
            ("ListQueues", "[", "SerializationException"),
            ("ListQueues", '{"MaxResults": "one"}', "InvalidParameterValue"),
            ("SendMessage", "{}", "MissingParameter"),
        ]:
            target = {"X-Amz-Target": f"AmazonSQS.{operation}"}
            answer = http.post("/", headers=target, content=body)
            assert json.loads(answer.text)["__type"] == f"com.amazonaws.sqs#{error}"
            assert answer.status_code == 400 and answer.headers["x-amzn-requestid"]
