import os
from contextlib import ExitStack

import pytest
from support import PATIENCE, until

import felix_fila
from felix_fila.testing import ANY_PORT, Broker


@pytest.fixture
def nodes(tmp_path, monkeypatch):
    """Three nodes of Fila by id, on loopback addresses of their own."""
    peers = {id: f"127.{1 + os.getpid() % 250}.251.{id}:26557" for id in (1, 2, 3)}
    shared = {
        "FILA_DATA_DIR": "data",
        "FILA_SERVER_LISTEN_ADDR": ANY_PORT,
        "FILA_HTTP_LISTEN_ADDR": ANY_PORT,
        "FILA_CLUSTER_PEERS": ",".join(f"{id}={addr}" for id, addr in peers.items()),
    }
    with ExitStack() as stack:
        nodes = {}
        for id, addr in peers.items():
            own = {"FILA_CLUSTER_NODE_ID": str(id), "FILA_CLUSTER_LISTEN_ADDR": addr}
            nodes[id] = stack.enter_context(Broker("fila", tmp_path / str(id), shared | own))
        for node in nodes.values():
            node.wait_until_ready()
        addrs = [node.listener("server.listen_addr") for node in nodes.values()]
        monkeypatch.setenv("FILA_ADDR", ",".join(addrs))
        yield nodes


def test_a_worker_goes_on_when_its_queues_leader_is_killed(nodes, worker, tmp_path):
    client = felix_fila.Client()
    client.admin.create_queue("jobs")
    process = worker("""
        @app.task("jobs", concurrency=4)
        async def double(job):
            if job.json() == 0:
                await job.progress(0.5)
                while not os.path.exists("go"):
                    await asyncio.sleep(0.01)
            await asyncio.sleep(0.02)
            return job.json() * 2
    """)
    jobs = [client.enqueue("jobs", 0)]
    until(lambda: jobs[0].get().progress)
    jobs += client.enqueue_batch("jobs", range(1, 200))
    jobs[10].wait(PATIENCE)

    leader = until(lambda: [node for node in client.admin.cluster_status() if node.queues_led])[0]
    nodes[leader.id].process.kill()
    jobs += [client.enqueue("jobs", number) for number in range(200, 210)]
    (tmp_path / "go").touch()

    assert [job.result(PATIENCE) for job in jobs] == [2 * number for number in range(210)]
    assert len(list(client.admin.list_jobs("jobs"))) == 210
    assert process.poll() is None

    client.admin.remove_node(leader.id)
    assert len(client.admin.cluster_status()) == 2
