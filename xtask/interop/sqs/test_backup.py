"""What only SQS can set comes back from a backup."""

import json

from sqs.clients import Queue, connect


def test_attributes_and_tags_are_restored(launch):
    original, copy = launch.fila(), launch.fila()
    queue = Queue(
        connect(original),
        KmsMasterKeyId="alias/jobs",
        RedriveAllowPolicy=json.dumps({"redrivePermission": "denyAll"}),
        ReceiveMessageWaitTimeSeconds="3",
    )
    queue.sqs.tag_queue(QueueUrl=queue.url, Tags={"team": "billing"})
    backup, restored = str(original.dir / "backup"), str(copy.dir / "restored")
    original.cli("backup", backup)
    copy.cli("restore", backup, "--data-dir", restored)
    copy.settings[copy.dir_key] = restored
    copy.restart()

    sqs, url = connect(copy), queue.url.replace(original.url, copy.url)
    found = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    assert found == queue.attributes()
    assert found["KmsMasterKeyId"] == "alias/jobs"
    assert sqs.list_queue_tags(QueueUrl=url)["Tags"] == {"team": "billing"}
