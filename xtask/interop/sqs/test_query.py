"""What is particular to the Query protocol, whichever one the installed boto3 speaks."""

import base64
from xml.etree import ElementTree

import httpx
from botocore.auth import SigV4Auth, SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from sqs.clients import Queue, connect, master_key, mint


def read(answer, name):
    return [
        element.text
        for element in ElementTree.fromstring(answer.content).iterfind(f".//{{*}}{name}")
    ]


def post(url, action, **parameters):
    return httpx.post(url, data={"Action": action, **parameters}, trust_env=False)


def test_every_character_that_sqs_allows_comes_back(launch):
    queue = Queue(connect(launch.fila()))
    codes = [9, 10, 13, *range(0x20, 0xD800), *range(0xE000, 0xFFFE), 0x10000, 0x10FFFF]
    body = " ]]>\r\n&amp;" + "".join(map(chr, codes)) + "\r"
    attribute = {"Name": "a", "Value.DataType": "String", "Value.StringValue": body[:200]}
    attribute = {f"MessageAttribute.1.{name}": value for name, value in attribute.items()}
    post(queue.url, "SendMessage", MessageBody=body, **attribute).raise_for_status()
    answer = post(queue.url, "ReceiveMessage", MessageAttributeName="All")
    assert (read(answer, "Body"), read(answer, "StringValue")) == ([body], [body[:200]])


def test_a_payload_that_xml_cannot_carry_comes_in_base64(launch):
    fila = launch.fila()
    queue = Queue(connect(fila))
    fila.http().post(f"/v1/queues/{queue.name}/messages", json={"payload": "\0"}).raise_for_status()
    answer = post(queue.url, "ReceiveMessage")
    assert (base64.b64decode(read(answer, "Body")[0]), read(answer, "Name")) == (
        b"\0",
        ["fila.encoding"],
    )


def test_a_link_does_nothing_with_auth_off(launch):
    queue = Queue(connect(launch.fila()))
    answer = httpx.get(queue.url, params={"Action": "DeleteQueue"}, trust_env=False)
    assert (answer.status_code, read(answer, "Code")) == (403, ["MissingAuthenticationToken"])
    assert queue.counts() == (0, 0, 0)


def test_a_queues_url_keeps_the_endpoints_prefix(launch):
    endpoint = f"{launch.fila().url}/behind/proxy"
    [url] = read(post(endpoint, "CreateQueue", QueueName="jobs"), "QueueUrl")
    assert url == f"{endpoint}/000000000000/jobs"
    assert read(post(url, "ListQueues"), "QueueUrl") == [url]


def test_a_get_is_signed_in_its_header_or_its_url(launch):
    def send(signer, edit=("", ""), headers=None):
        request = AWSRequest(
            "GET", queue.url, params={"Action": "SendMessage", "MessageBody": "a é+"}
        )
        signer.add_auth(request)
        url, headers = request.prepare().url.replace(*edit), dict(request.headers) | (headers or {})
        return httpx.get(url, headers=headers, trust_env=False)

    fila = launch.fila(master_key(launch.dir), auth=True)
    key = mint(fila)
    queue, scope = Queue(connect(fila, key)), (Credentials(key.id, key.secret), "sqs", "eu-west-1")
    for signer in (SigV4Auth(*scope), SigV4QueryAuth(*scope)):
        assert send(signer).status_code == 200
        assert read(send(signer, ("SendMessage", "DeleteQueue")), "Code") == [
            "SignatureDoesNotMatch"
        ]
        other = send(signer, headers={"X-Amz-Target": "AmazonSQS.DeleteQueue"})
        assert other.json()["__type"].endswith("#IncompleteSignature")
    assert "expired" in send(SigV4QueryAuth(*scope, expires=0)).text
    assert queue.drain() == ["a é+"] * 2
