import subprocess
from datetime import timedelta

import pytest
from support import PATIENCE, until, whole

import felix_fila
from felix_fila import Throttle
from felix_fila.options import QueueSettings
from felix_fila.testing import Brokers

MINUTE = timedelta(minutes=1)
SECRET = "a-secret-that-is-long-enough-to-start-with"


def test_every_setting_of_a_queue_comes_back(client):
    settings = {
        "visibility_timeout": MINUTE, "quantum": 7, "share_by": "cost", "keep_results": 2 * MINUTE,
        "max_attempts": 3, "backoff": 3 * MINUTE, "max_backoff": 4 * MINUTE, "ttl": 5 * MINUTE,
        "on_expiry": "delete", "retention": 6 * MINUTE, "dead_letter_queue": "jobs",
        "dedup_window": 7 * MINUTE, "max_in_flight_per_key": 4, "max_backlog_per_key": 5,
        "max_backlog": 6, "order_by": "header:account",
        "on_enqueue": "function on_enqueue(msg) return {} end",
        "on_failure": "function on_failure(msg) return {} end",
        "lua_timeout": timedelta(milliseconds=20), "lua_memory": 2 << 20,
        "throttles": [Throttle("t", [(1, MINUTE)], by=["key"], skip_missing=True, cost=True)],
    }  # fmt: skip
    assert settings.keys() == QueueSettings.__annotations__.keys()
    client.admin.create_queue("all", **settings)
    assert whole(client.admin.inspect_queue("all")).settings == settings
    client.admin.update_queue("all", max_backlog=None, quantum=8)
    assert client.admin.inspect_queue("all").settings == settings | {
        "max_backlog": None,
        "quantum": 8,
    }
    with pytest.raises(felix_fila.AlreadyExists):
        client.admin.create_queue("all")
    with pytest.raises(felix_fila.Invalid, match=r'share_by: "luck" is not one of'):
        client.admin.update_queue("all", share_by="luck")
    client.admin.delete_queue("all")
    assert [queue.name for queue in whole(client.admin.list_queues())] == ["jobs"]


def test_pausing_listing_redriving_and_purging(client):
    admin = client.admin
    client.enqueue_batch("jobs", [b""] * 1200, key="big")
    small = client.enqueue("jobs", key="small", headers={"a": "b"})
    assert len(list(admin.list_jobs("jobs", state="waiting", key="big"))) == 1200
    assert [job.id for job in admin.list_jobs("jobs", header=("a", "b"))] == [small.id]
    admin.pause("jobs", key="big")
    admin.pause("jobs")
    assert client.lease("jobs") == []
    admin.resume("jobs")
    [delivery] = client.lease("jobs", 9, wait=PATIENCE)
    delivery.dead_letter("no")
    assert (admin.redrive("jobs.dlq", key="big"), admin.redrive("jobs.dlq")) == (0, 1)
    admin.resume("jobs", key="big")
    assert admin.inspect_queue("jobs").paused_keys == []
    assert (admin.purge("jobs", key="small"), admin.purge("jobs")) == (1, 1200)


def test_a_schedule(client):
    digest = client.admin.schedule("jobs", "digest")
    made = digest.create(cron="0 9 * * *", tz="Europe/Berlin", payload={"a": 1}, key="acme")
    assert (whole(made).tz, len(made.next_runs)) == ("Europe/Berlin", 3)
    assert digest.update(cron="@daily", headers={"x": "y"}).cron == "@daily"
    assert (digest.pause().paused, digest.resume().paused) == (True, False)
    job, [delivery] = digest.run(), client.lease("jobs")
    assert (delivery.id, delivery.json(), delivery.key) == (job.id, {"a": 1}, "acme")
    assert (delivery.headers["x"], digest.get().name) == ("y", "digest")
    digest.delete()
    assert client.admin.list_schedules("jobs") == []


def test_runtime_stores_and_scripts(client):
    for store, key in [(client.admin, "plan"), (client.felix_admin, "felix.streams.a.replay")]:
        store.set_config(key, "7")
        until(lambda store=store, key=key: store.get_config(key) == "7")
        assert store.list_config(key) == {key: "7"}
        assert store.delete_config(key)
    hook = "function on_enqueue(msg) return {fairness_key = msg.headers.tenant} end"
    assert whole(client.admin.try_script(hook, headers={"tenant": "acme"})).key == "acme"
    hook = 'function on_failure(msg) return {action = "retry", delay_ms = msg.attempts} end'
    trial = client.admin.try_script(hook, attempts=7)
    assert (trial.verdict, trial.delay) == ("retry", timedelta(milliseconds=7))
    with pytest.raises(felix_fila.ScriptFailed):
        client.admin.try_script("function")


def test_reports_of_the_brokers(brokers, client):
    with client.subscribe("news"):
        client.publish("news", "a")
        stats = whole(client.felix_admin.stats())
    assert (stats.streams[0].name, stats.subscribers[0].pattern) == ("news", "news")
    [node], [broker] = whole(client.admin.cluster_status()), whole(client.admin.felix_brokers())
    assert (node.state, broker.addr) == ("up", brokers.env["FELIX_ADDR"])


def test_a_backup_restores(client, tmp_path):
    client.enqueue("jobs", "kept")
    (tmp_path / "backup").write_bytes(b"".join(client.admin.backup()))
    data = str(tmp_path / "data")
    subprocess.run(["fila", "restore", "backup", "--data-dir", data], cwd=tmp_path, check=True)
    with Brokers(FILA_DATA_DIR=data):
        assert client.admin.peek("jobs")[0].text() == "kept"


def test_keys_come_from_options_or_the_usual_variables(monkeypatch, tmp_path):
    auth = {"FILA_AUTH_ENABLED": "true", "FILA_AUTH_BOOTSTRAP_APIKEY": SECRET}
    with Brokers(**auth, FELIX_AUTH_ENABLED="true"):
        with pytest.raises(felix_fila.Unauthenticated):
            felix_fila.Client().enqueue("jobs")
        root = felix_fila.Client(api_key=SECRET).admin
        root.create_queue("jobs")
        key = root.create_key("web", ["consume:jobs", "publish:echo", "subscribe:echo"])
        assert key.secret not in repr(key)
        (tmp_path / "key").write_text(key.secret + "\n")
        with monkeypatch.context() as env:
            env.setenv("FILA_API_KEY_FILE", str(tmp_path / "key"))
            env.setenv("FELIX_API_KEY", key.secret)
            web = felix_fila.Client()
            with pytest.raises(felix_fila.Denied, match="produce"):
                web.enqueue("jobs")
        root.grant(key.id, ["produce:jobs"])
        root.remove_grants(key.id, ["consume:jobs"])
        web.enqueue("jobs")
        certificate = root.create_certificate_key("worker", ["consume:jobs"])
        root.revoke_key(key.id)
        assert [key.id for key in whole(root.list_keys())] == [certificate]
        with pytest.raises(TypeError, match="grants: this takes a list"):
            root.create_key("web", "produce:jobs")
