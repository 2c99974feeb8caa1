"""A store that is silent or gone, a worker that dies after an upload, and a ledger that is lost."""

import json
import os
import time

import pytest

from scripts import release
from scripts.stack import Proxy, Redis
from tests.store.app import table
from tests.store.conftest import APP, use_only
from tests.support.waiting import eventually

WRITES = {"allow_writes": True}
FOUND = json.dumps(["found by an operator"] * 60_000)


def test_with_the_store_silent_or_gone_only_calls_that_need_it_are_affected(make_fleet, s3, monkeypatch):
    use_only(monkeypatch, s3.environment)
    fleet = make_fleet(store=s3.url)
    with Proxy(s3.port) as proxy, fleet.blocking_client(store=s3.url) as client:
        through = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}"}
        worker = fleet.start_worker(APP, env=through, concurrency=1, store_timeout_seconds=300, drain_seconds=0)
        file = client.upload(b"data", name="a.txt")
        done = client.call("reverse", {"file": file}, id="done", **WRITES)

        proxy.hold()
        waiting, storing = (
            client.submit("reverse", {"file": file}, **WRITES),
            client.submit("export", {"count": 12_000}, **WRITES),
        )
        fleet.journal.wait("effect", storing.id)
        assert client.call("write", **WRITES).ok and client.call("read").ok  # in the worker's only slot
        assert client.call("reverse", {"file": file}, id="done", **WRITES).content == done.content
        waiting.cancel()
        assert waiting.result().error == "cancelled"
        assert worker.stop() == 0
        cut = storing.result()
        assert (cut.ok, cut.truncated, cut.stored) == (True, True, None)
        assert cut.content["rows"][0] == table(1)["rows"][0]

        worker = fleet.start_worker(APP, env=through, store_timeout_seconds=1)
        for fault in (proxy.hold, proxy.cut):
            fault()
            needs_file, whole, lost_file = (
                client.submit(tool, arguments, **WRITES)
                for tool, arguments in [
                    ("reverse", {"file": file}),
                    ("export", {"count": 2000}),
                    ("report", {"size": 9}),
                ]
            )
            refused = needs_file.result()
            assert (refused.error, refused.kind, refused.retryable) == ("failed", "transport", True)
            assert "127.0.0.1" not in refused.detail and not fleet.journal.starts(refused.id)
            assert (whole.result().content, whole.result().stored) == (table(2000), None)  # it fits a reply
            assert "was not stored" in lost_file.result().content["report"]
        assert worker.metric("toolfleet_store_operations_total", outcome="unavailable") >= 6
        assert "does not work" in fleet.cli("doctor", env=through, store_timeout_seconds=1).stdout

        proxy.mend()
        eventually(lambda: client.call("reverse", {"file": file}, id=refused.id, **WRITES).ok, "the retry to work")


@pytest.fixture
def own_redis(external, tmp_path):
    with Redis(tmp_path / "redis") as server:
        yield server


def test_a_death_between_upload_and_record_and_a_lost_ledger_leave_no_ref_to_nothing(make_fleet, own_redis, tmp_path):
    store = tmp_path / "store"
    fleet = make_fleet(redis_url=own_redis.url, store=store.as_uri(), lease_seconds=2)
    fleet.expect_error("Redis has lost data")
    with Proxy(own_redis.port) as proxy, fleet.blocking_client(store=store.as_uri()) as client:
        worker = fleet.start_worker(APP, redis=f"redis://127.0.0.1:{proxy.port}/0")
        call = fleet.send("export", {"count": 2000, "gate": "go"}, user_id="bo")
        fleet.journal.wait("effect", call.id)
        proxy.hold()
        fleet.journal.open("go")
        worker.wait_metric("toolfleet_store_operations_total", 1, operation="put", outcome="ok")
        worker.kill()
        proxy.cut()
        worker = fleet.start_worker(APP)
        reply = fleet.reply(call)
        assert (reply["error"], reply.get("stored")) == ("outcome_unknown", None)

        resolve = "calls", "resolve", call.id, "--tenant", "acme", "--applied", "--result", "-"
        assert "the limit is 1000000" in fleet.cli(*resolve, input=FOUND, max_result_bytes=1_000_000).stderr
        assert fleet.cli(*resolve, input=FOUND).returncode == 0
        assert client.fetch(client.result(call.id, user_id="bo")) == json.loads(FOUND)

        first = client.call("export", {"count": 3000}, id="stored", user_id="ann", **WRITES)
        fleet.audit((first.tenant, first.id, first.request_id))
        assert worker.stop() == 0
        fleet.redis.flushall()
        worker = fleet.start_worker(APP)
        worker.wait_log("the ledger is repaired")
        rebuilt = client.call("export", {"count": 3000}, id="stored", user_id="ann", **WRITES)
        assert (rebuilt.replayed, rebuilt.stored, client.fetch(rebuilt)) == (True, first.stored, table(3000))
        resolved = client.call("export", call.fields["arguments"], id=call.id, user_id="bo", **WRITES)
        assert client.fetch(resolved) == json.loads(FOUND)
        client.call("export", {"count": 4000}, id="recorded", **WRITES)
        assert worker.stop() == 0

        (fleet.folder / "old.py").write_text(OLD_APP)
        fleet.start_worker("old:tools", toolfleet=[str(release.program())])
        for id, count, user in (("stored", 3000, "ann"), ("recorded", 4000, None)):
            replay = client.call("export", {"count": count}, id=id, user_id=user, **WRITES)
            assert replay.replayed and client.fetch(replay) == table(count)
            assert len(fleet.journal.starts(id)) == 1


OLD_APP = """
from toolfleet import Toolbox
tools = Toolbox()
@tools.tool(effect="write")
def export(count: int):
    return "it ran again"
"""


def test_a_file_in_use_is_renewed_so_that_cleaning_spares_it(served, backend, client):
    used, unused = (client.upload(data, name="a.txt") for data in (b"used", b"unused"))
    folder, long_ago = backend.objects().prefix, time.time() - 70 * 86_400
    (unfinished := next(folder.glob("*/objects/*")) / "upload#1").touch()
    for path in folder.glob("*/objects/*/*"):
        os.utime(path, (long_ago, long_ago))
    assert "nothing removes the old objects" in served.cli("doctor").stdout
    assert client.call("flaky", {"file": used}).content == "used"
    assert "Removed 1 object(s) of 6 bytes" in served.cli("store", "clean").stdout
    assert client.fetch(used) == b"used" and not unfinished.exists()
    assert "it has expired" in client.call("flaky", {"file": unused}).detail
