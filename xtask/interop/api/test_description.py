"""Every operation does what the OpenAPI description says, and gives no field that it omits."""

from openapi_spec_validator import validate

from api.described import DescribedClient
from support.wait import wait_for

HOOK = "function on_enqueue(msg) return { attributes = { plan = fila.get('plan') } } end"


def test_the_description_is_valid_openapi(fila):
    validate(fila.http().get("/v1/openapi.json").json())


def test_every_operation_matches_its_description(launch):
    nodes = launch.fila_cluster(auth=True)
    api = DescribedClient(nodes[0].http())
    use_the_store(api)
    use_a_queue(api)
    use_jobs(api)
    use_a_topic(api)
    use_keys(api)
    use_the_cluster(api)
    assert api.succeeded == api.operations.keys()


def use_the_store(api):
    for key in ["plan", "a/b c"]:
        api.call("setConfig", {"value": "gold"}, key=key)
    assert api.call("getConfig", key="a/b c") == {"value": "gold"}
    assert api.call("deleteConfig", key="a/b c") == {"existed": True}
    assert api.call("getConfig", key="a/b c")["error"]["code"] == "not_found"
    assert api.call("listConfig", prefix="p")["items"] == [{"key": "plan", "value": "gold"}]
    trial = api.call("tryScript", {"source": HOOK, "sample": {"headers": [["a", "b"]]}})
    assert trial["attributes"] == {"plan": "gold"}


def use_a_queue(api):
    def jobs(operation, body=None, **query):
        return api.call(operation, body, queue="jobs", **query)

    throttle = {"name": "smtp", "limits": [{"count": 1000, "window_ms": 10}], "by": ["key"]}
    settings = {"max_attempts": 1, "on_enqueue": HOOK, "lua_timeout_ms": 5000, "max_backlog": 4}
    api.call("createQueue", {"queue": "jobs", "settings": settings})
    jobs("updateQueue", {"settings": {"throttles": [throttle]}, "unset": ["quantum"]})
    jobs("enqueue", {"payload_base64": "/w==", "headers": {"a": "b"}, "fairness_key": "acme"})
    assert jobs("enqueueBatch", {"messages": [{"payload": "text"}] * 4})["failed"] == 1
    assert len(jobs("peek", count=3)["items"]) == 3

    lease = {"wait_ms": 30_000, "lease_ms": 600_000}
    tokens = [{"token": jobs("lease", lease)["messages"][0]["token"]} for _ in range(4)]
    jobs("extend", tokens[0] | {"lease_ms": 600_000})
    jobs("ack", tokens[0])
    jobs("nack", tokens[1] | {"error": "no route"})
    jobs("release", tokens[2])
    assert jobs("settle", {"settlements": [tokens[3] | {"action": "nack"}] * 2})["failed"] == 1

    jobs("pause", {})
    assert jobs("inspectQueue")["dead_letters"] == 2
    assert api.call("listQueues")["items"][0]["paused"]
    jobs("resume", {})
    assert api.call("listThrottles")["items"][0]["by"] == ["key"]
    assert api.call("inspectThrottle", name="smtp")["queues"] == ["jobs"]
    assert api.call("peek", queue="jobs.dlq")["items"][0]["cause"]["reason"] == "nack"
    assert api.call("lease", lease, queue="jobs.dlq")["messages"][0]["cause"]["attempts"] == 1
    assert api.call("redrive", {"count": 1}, queue="jobs.dlq") == {"redriven": 1}
    assert jobs("purge", {}) == {"purged": 2}
    jobs("deleteQueue")


def use_jobs(api):
    def exports(operation, body=None, **query):
        return api.call(operation, body, queue="exports", **query)

    def token():
        return {"token": exports("lease", {"wait_ms": 30_000})["messages"][0]["token"]}

    settings = {"share_by": "cost", "keep_results_ms": 600_000}
    api.call("createQueue", {"queue": "exports", "settings": settings})
    exports("createSchedule", {"name": "yearly", "terms": {"cron": "@yearly"}})
    exports("updateSchedule", {"terms": {"payload": "x", "cost": 3}}, name="yearly")
    assert exports("pauseSchedule", name="yearly")["next_runs"] == []
    exports("resumeSchedule", name="yearly")
    assert exports("listSchedules")["items"] == [exports("getSchedule", name="yearly")]
    job = exports("runSchedule", name="yearly")["id"]
    exports("deleteSchedule", name="yearly")

    exports("backOff", token() | {"hold_ms": 1})
    exports("deadLetter", token() | {"error": "no such table"})
    assert exports("waitJob", id=job, wait_ms=30_000)["state"] == "dead"
    exports("redriveJob", id=job)
    exports("rescheduleJob", {"delay_ms": 600_000}, id=job)
    assert exports("getJob", id=job)["held_by"][0]["reason"] == "delay"
    exports("cancelJob", id=job)
    assert exports("listJobs", state="cancelled")["items"][0]["id"] == job
    wait_for(lambda: api.call("history")["items"], "the first reading")


def use_a_topic(api):
    def orders(operation, body=None, **query):
        return api.call(operation, body, topic="orders", **query)

    api.call("createTopic", {"topic": "orders", "settings": {"streams": ["orders.*"]}})
    orders("updateTopic", {"settings": {"max_bytes": 4096, "on_full": "drop"}})
    orders("bind", {"queue": "exports", "stream": "orders.eu", "from": {"position": 1}})
    record = {"payload_base64": "/w==", "stream": "orders.eu", "key": "acme", "headers": {"a": "b"}}
    orders("publish", record)
    assert orders("read", stream="orders.eu", last=1)["records"][0]["payload_base64"] == "/w=="
    records = [{"payload": "text"}, {"payload": "text", "stream": "refunds"}]
    assert orders("publishBatch", {"records": records})["failed"] == 1

    def overflow():
        orders("publish", {"payload": "x" * 1500})
        return orders("read", **{"from": "1"})["gap"]

    assert wait_for(overflow, "a gap")["missed"] > 0
    assert orders("inspectTopic")["bindings"][0]["queue"] == "exports"
    assert api.call("listTopics")["items"][0]["settings"]["on_full"] == "drop"
    orders("unbind", queue="exports")
    orders("deleteTopic")


def use_keys(api):
    key = api.call("createKey", {"name": "shop", "grants": ["produce:a"]})
    api.call("grantKey", {"add": ["produce:b"], "remove": ["produce:a"]}, id=key["id"])
    assert api.call("listKeys")["items"][0]["grants"] == ["produce:b"]
    api.call("revokeKey", id=key["id"])


def use_the_cluster(api):
    broker = {"id": "a", "incarnation": 1, "addr": "a:1", "sync_interval_ms": 60_000}
    report = {"broker": broker | {"version": "1"}, "health": {"streams": 7}}
    api.http.post("/v1/control-plane/sync", json=report).raise_for_status()
    wait_for(lambda: api.call("listBrokers")["items"][0]["health"], "the broker's health")
    last = api.call("listNodes")["items"][2]
    api.call("addNode", {"id": last["id"], "addr": last["addr"]})
    api.call("removeNode", id=last["id"])
    assert [node["id"] for node in api.call("listNodes")["items"]] == [1, 2]
