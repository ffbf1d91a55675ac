"""Any node of a cluster serves any call."""

from itertools import permutations

from support.wait import wait_for

LEASE = {"wait_ms": 30_000, "lease_ms": 600_000}


def test_a_message_is_enqueued_leased_and_acked_through_three_different_nodes(fila_cluster):
    nodes = [node.http() for node in fila_cluster]
    nodes[0].post("/v1/queues", json={"queue": "jobs"}).raise_for_status()
    for producer, worker, acker in permutations(nodes):
        sent = producer.post("/v1/queues/jobs/messages", json={"payload": "work"}).json()
        [leased] = worker.post("/v1/queues/jobs/lease", json=LEASE).json()["messages"]
        assert leased["id"] == sent["id"]
        acker.post("/v1/queues/jobs/ack", json={"token": leased["token"]}).raise_for_status()
    for node in nodes:
        queue = node.get("/v1/queues/jobs").json()
        assert (queue["depth"], queue["in_flight"]) == (0, 0)


def test_a_lease_outlasts_the_leader_that_gave_it(launch):
    nodes = launch.fila_cluster()
    api = nodes[0].http()
    api.post("/v1/queues", json={"queue": "jobs"}).raise_for_status()
    api.post("/v1/queues/jobs/messages", json={"payload": "work"}).raise_for_status()

    def leader_id():
        return next((n["id"] for n in api.get("/v1/nodes").json()["items"] if n["queues_led"]), 0)

    leader = nodes.pop(wait_for(leader_id, "a leader") - 1)
    [leased] = leader.http().post("/v1/queues/jobs/lease", json=LEASE).json()["messages"]
    leader.kill()

    survivor, token = nodes[0].http(), {"token": leased["token"]}

    def ack():
        response = survivor.post("/v1/queues/jobs/ack", json=token)
        return None if response.status_code == 503 else response.status_code

    assert wait_for(ack, "a new leader") == 204
    assert survivor.get("/v1/queues/jobs/messages").json()["items"] == []
