import json
import secrets
import time

import pytest

from sqs.clients import Queue, bodies, connect, refused


def test_a_new_queue_has_the_defaults_of_sqs(broker, queue):
    found = queue.attributes()
    assert abs(int(found.pop("CreatedTimestamp")) - time.time()) < 300
    assert abs(int(found.pop("LastModifiedTimestamp")) - time.time()) < 300
    assert found == {
        "QueueArn": f"arn:aws:sqs:eu-west-1:000000000000:{queue.name}",
        "ApproximateNumberOfMessages": "0",
        "ApproximateNumberOfMessagesDelayed": "0",
        "ApproximateNumberOfMessagesNotVisible": "0",
        "DelaySeconds": "0",
        "MaximumMessageSize": "1048576",
        "MessageRetentionPeriod": "345600",
        "ReceiveMessageWaitTimeSeconds": "0",
        "SqsManagedSseEnabled": "false",
        "VisibilityTimeout": "30",
    }
    settings = broker.cli_json("queue", "inspect", queue.name)["settings"]
    assert (settings["max_attempts"], settings["backoff_ms"]) == (0, 0)


def test_a_url_has_the_host_that_was_called_and_only_its_name_counts(broker, queue):
    sqs = connect(broker)
    url = sqs.get_queue_url(QueueName=queue.name)["QueueUrl"]
    assert url == f"{broker.url}/000000000000/{queue.name}"
    sqs.send_message(QueueUrl=f"{broker.url}/123456789012/{queue.name}", MessageBody="old")
    assert queue.drain() == ["old"]
    with refused(sqs, "InvalidAddress"):
        sqs.purge_queue(QueueUrl=f"{broker.url}/000000000000/not a name")


def test_creating_again_succeeds_unless_something_differs(sqs):
    queue = Queue(sqs, DelaySeconds=5)
    for same in ({}, {"DelaySeconds": "5", "MaximumMessageSize": "1048576"}):
        assert sqs.create_queue(QueueName=queue.name, Attributes=same)["QueueUrl"]
    with refused(sqs, "QueueNameExists", "QueueAlreadyExists.*DelaySeconds"):
        sqs.create_queue(QueueName=queue.name, Attributes={"DelaySeconds": "6"})
    with refused(sqs, "QueueNameExists", "tags"):
        sqs.create_queue(QueueName=queue.name, tags={"a": "b"})


@pytest.mark.parametrize("name", ["", "a b", "a.b", "x" * 81, "plain.fifo", "é", "-first"])
def test_bad_names(sqs, name):
    with refused(sqs, "InvalidParameterValue"):
        sqs.create_queue(QueueName=name)


def test_attributes_are_set_and_read(queue):
    values = {
        "DelaySeconds": "900",
        "MaximumMessageSize": "1024",
        "MessageRetentionPeriod": "1209600",
        "ReceiveMessageWaitTimeSeconds": "20",
        "VisibilityTimeout": "0",
        "RedriveAllowPolicy": '{"redrivePermission":"denyAll"}',
    }
    queue.set(**values, SqsManagedSseEnabled="false", Policy="")
    assert queue.call("get_queue_attributes", AttributeNames=list(values))["Attributes"] == values
    assert "Attributes" not in queue.call("get_queue_attributes")


def test_bad_attributes_change_nothing(sqs, queue):
    before = queue.attributes()
    for name, value, error in [
        ("VisibilityTimeout", 43201, "InvalidAttributeValue"),
        ("MessageRetentionPeriod", 59, "InvalidAttributeValue"),
        ("MaximumMessageSize", 1023, "InvalidAttributeValue"),
        ("ReceiveMessageWaitTimeSeconds", "soon", "InvalidAttributeValue"),
        ("FifoQueue", "true", "InvalidAttributeValue"),
        ("RedrivePolicy", "{", "InvalidParameterValue"),
        ("RedriveAllowPolicy", '{"redrivePermission":"byQueue"}', "InvalidAttributeValue"),
        ("ContentBasedDeduplication", "true", "InvalidAttributeName"),
        ("QueueArn", "x", "InvalidAttributeName"),
        ("Unheard", "x", "InvalidAttributeName"),
        ("Policy", "[]", "InvalidAttributeValue"),
        ("KmsDataKeyReusePeriodSeconds", 59, "InvalidAttributeValue"),
    ]:
        with refused(sqs, error):
            queue.set(DelaySeconds=1, **{name: value})
    assert queue.attributes() == before
    with refused(sqs, "InvalidAttributeName"):
        queue.call("get_queue_attributes", AttributeNames=["Unheard"])


def test_permissions_are_statements_of_the_policy(sqs, queue):
    grant = {"Label": "l", "AWSAccountIds": ["1"], "Actions": ["SendMessage", "PurgeQueue"]}
    queue.call("add_permission", **grant)
    [statement] = json.loads(queue.attributes()["Policy"])["Statement"]
    assert statement["Action"] == ["SQS:SendMessage", "SQS:PurgeQueue"]
    with refused(sqs, "InvalidParameterValue"):
        queue.call("add_permission", **grant)
    queue.call("remove_permission", Label="l")
    assert "Policy" not in queue.attributes()


def test_arns_read_back_with_their_account(sqs, queue):
    dead = Queue(sqs).arn.replace("000000000000", "123456789012")
    policies = {
        "RedrivePolicy": {"deadLetterTargetArn": dead, "maxReceiveCount": 7},
        "RedriveAllowPolicy": {"redrivePermission": "byQueue", "sourceQueueArns": [dead]},
    }
    queue.set(**{name: json.dumps(policy) for name, policy in policies.items()})
    assert {name: json.loads(queue.attributes()[name]) for name in policies} == policies


def test_with_auth_on_no_protection_is_claimed_that_is_not_given(sqs, broker, queue):
    denial = '{"Statement":{"Effect":"Deny"}}'
    for name, value in {
        "Policy": denial,
        "KmsMasterKeyId": "k",
        "SqsManagedSseEnabled": "true",
    }.items():
        if broker.api_key:
            with refused(sqs, "UnsupportedOperation"):
                queue.set(**{name: value})
        else:
            queue.set(**{name: value})
        assert (queue.attributes().get(name) == value) == (not broker.api_key)


def test_listing_goes_by_prefix_in_pages(sqs):
    prefix = f"list-{secrets.token_hex(4)}"
    names = [prefix, *(f"{prefix}-{n}" for n in range(4))]
    for name in reversed(names):
        sqs.create_queue(QueueName=name)
    paging = {"QueueNamePrefix": prefix, "PaginationConfig": {"PageSize": 2}}
    pages = [page["QueueUrls"] for page in sqs.get_paginator("list_queues").paginate(**paging)]
    found = [[url.rsplit("/", 1)[1] for url in page] for page in pages]
    assert found == [names[:2], names[2:4], names[4:]]
    assert "NextToken" not in sqs.list_queues(QueueNamePrefix=prefix, MaxResults=5)
    assert "QueueUrls" not in sqs.list_queues(QueueNamePrefix=f"{prefix}x")
    for bad in ({"MaxResults": 1001}, {"NextToken": "?"}):
        with refused(sqs, "InvalidParameterValue"):
            sqs.list_queues(**bad)


def test_tags(sqs):
    url = sqs.create_queue(QueueName="tagged", tags={"team": "a", "gone": ""})["QueueUrl"]
    sqs.tag_queue(QueueUrl=url, Tags={"team": "b", "zoë": "<b>"})
    sqs.untag_queue(QueueUrl=url, TagKeys=["gone", "never"])
    for bad in ({str(n): "" for n in range(49)}, {"k" * 129: ""}, {"k": "v" * 257}):
        with refused(sqs, "InvalidParameterValue"):
            sqs.tag_queue(QueueUrl=url, Tags=bad)
    assert sqs.list_queue_tags(QueueUrl=url)["Tags"] == {"team": "b", "zoë": "<b>"}


def test_a_purge_spares_nothing(queue):
    queue.fill(3)
    queue.send("later", DelaySeconds=900)
    held = queue.next()
    assert queue.counts() == (2, 1, 1)
    queue.call("purge_queue")
    assert queue.counts() == (0, 0, 0)
    queue.delete(held)
    queue.send("new")
    assert bodies(queue.receive()) == ["new"]


def test_a_deleted_queue_is_missing_to_every_operation(sqs, queue):
    queue.send("x")
    handle = queue.next()["ReceiptHandle"]
    queue.call("delete_queue")
    with refused(sqs, "QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"):
        sqs.get_queue_url(QueueName=queue.name)
    for operation, parameters in {
        "send_message": {"MessageBody": "x"},
        "receive_message": {},
        "delete_message": {"ReceiptHandle": handle},
        "get_queue_attributes": {},
        "set_queue_attributes": {"Attributes": {"DelaySeconds": "1"}},
        "list_queue_tags": {},
        "tag_queue": {"Tags": {"a": "b"}},
        "list_dead_letter_source_queues": {},
        "purge_queue": {},
        "delete_queue": {},
    }.items():
        with refused(sqs, "QueueDoesNotExist"):
            queue.call(operation, **parameters)
    sqs.create_queue(QueueName=queue.name)
    with refused(sqs, "ReceiptHandleIsInvalid"):
        queue.call("delete_message", ReceiptHandle=handle)
