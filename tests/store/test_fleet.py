"""Stored results and files through one worker, on a folder and on an S3 server."""

import hashlib
import io
import json
import os
import uuid

import pytest

from tests.approvals.desk import decide, park, show
from tests.gateway.web import running
from tests.store.app import ROWS, table
from tests.support.waiting import eventually
from toolfleet import StoreError
from toolfleet_contracts.identity import call_key
from toolfleet_contracts.stored import Ref

on_both = pytest.mark.parametrize("backend", ["s3", "folder"], indirect=True)
on_s3 = pytest.mark.parametrize("backend", ["s3"], indirect=True)  # for those that start many processes
WRITES = {"allow_writes": True}


def unique():
    return uuid.uuid4().hex


def key_of(fleet, backend, ref):
    name = hashlib.sha256(ref.encode()).hexdigest()
    (key,) = [o["path"] for o in backend.objects().list(fleet.namespace).collect() if o["path"].endswith(name)]
    return key


def reason_of(act, *arguments, **options):
    with pytest.raises(StoreError) as raised:
        act(*arguments, **options)
    return raised.value.reason


@on_both
def test_a_large_write_leaves_a_preview_and_a_ref_that_replay_and_only_its_owner_can_fetch(served, client, tmp_path):
    id, whole = unique(), table()
    reply = client.call("export", id=id, user_id="ann", **WRITES)
    assert reply.ok and reply.truncated and reply.stored.bytes > 5_000_000
    assert reply.content["rows"][0] == whole["rows"][0] and str(ROWS) in reply.content["rows"][-1]
    assert served.audit((reply.tenant, id, reply.request_id))[0]["stored"] == reply.stored.model_dump()
    keys = list(served.redis.scan_iter(f"{served.namespace}:*{call_key('acme', id)}*", count=10_000))
    assert keys and sum(map(served.redis.memory_usage, keys)) < 20_000

    again = client.call("export", id=id, user_id="ann", **WRITES)
    assert again.replayed and (again.stored, again.content) == (reply.stored, reply.content)
    assert client.fetch(client.result(id, user_id="ann")) == whole
    with served.blocking_client() as without_access:
        for caller in (client, without_access):
            assert caller.fetch(reply) == whole
            assert reason_of(caller.fetch, reply, user_id="bo") == "not_found"
            assert reason_of(caller.fetch, reply.stored.ref) == "not_found"
            assert reason_of(caller.fetch, reply, tenant="other") == "not_found"
        without_access.download(reply, tmp_path / "whole.json")
        assert reason_of(without_access.upload, b"data", name="a") == "unavailable"
    assert hashlib.sha256((tmp_path / "whole.json").read_bytes()).hexdigest() == reply.stored.sha256

    small = client.call("query", {"count": 3})
    assert (small.stored, small.truncated, client.fetch(small)) == (None, False, table(3))


@on_both
def test_a_piece_is_bounded_keeps_its_trust_and_is_never_stored_again(client):
    ref, trusted = (client.call("query", {"count": 3000, "trusted": t}).stored.ref for t in (False, True))
    row = client.call("toolfleet_read", {"ref": trusted, "pointer": "/rows/7"})
    assert (row.content["value"], row.trust) == (table(8)["rows"][7], "trusted")
    for asked in ({"search": "e"}, {"length": 10**9}):
        piece = client.call("toolfleet_read", {"ref": ref, **asked})
        assert (piece.trust, piece.stored, piece.truncated) == ("untrusted", None, False)
        assert piece.content["next_offset"] and len(json.dumps(piece.content)) < 25_000

    forged = str(Ref.parse(ref)._replace(trusted=True, size=1))
    for asked, words in [
        ({"ref": "../../etc/passwd"}, "not a ref"),
        ({"ref": ref[:-1]}, "not a ref"),
        ({"ref": forged}, "nothing is stored"),
        ({"ref": ref, "pointer": "/rows/3000"}, "a list of 3000 items"),
        ({"ref": client.upload(b"\xff\xfe", name="a.bin")["ref"]}, "not UTF-8"),
    ]:
        refused = client.call("toolfleet_read", asked)
        assert refused.error == "invalid_arguments" and words in refused.detail
    assert "nothing is stored" in client.call("toolfleet_read", {"ref": ref}, user_id="bo").detail


@on_both
def test_a_file_passes_through_async_isolated_and_plain_tools_by_its_ref(served, client, tmp_path):
    data = os.urandom(6 << 20)  # in several parts
    (tmp_path / "scan.pdf").write_bytes(data)
    upload = client.upload(tmp_path / "scan.pdf")
    assert upload == client.upload(io.BytesIO(data), name="scan.pdf")
    assert (upload["media_type"], upload["sha256"]) == ("application/pdf", hashlib.sha256(data).hexdigest())

    turned = client.call("reverse", {"file": upload}, id=(id := unique()), **WRITES)
    assert turned.content["name"] == "reversed-scan.pdf"
    assert client.call("reverse", {"file": client.upload(data, name="scan.pdf")}, id=id, **WRITES).replayed
    joined = client.call("concatenate", {"files": [turned.content["ref"], client.upload(b"end", name="a")]}).content
    summed = client.call("checksum", {"file": joined["joined"]}).content
    expected = b"".join(data[n : n + (1 << 20)][::-1] for n in range(0, len(data), 1 << 20)) + b"end"
    assert summed["sha256"] == hashlib.sha256(expected).hexdigest() and summed["pid"] != joined["pid"]
    assert summed["copy_of"] == joined["joined"] and client.fetch(summed["copy_of"]) == expected

    assert client.call("flaky", {"file": client.upload(b"again", name="a")}).content == "again"
    assert client.call("flaky", {"file": client.upload(b"", name="a")}).content == ""
    assert client.call("flaky").ok
    served.workers[0].wait_metric("toolfleet_file_bytes", 0)
    eventually(lambda: not list((served.folder / "tmp").glob("toolfleet-file-*")), "the temporary files to go")
    assert served.workers[0].metric("toolfleet_store_bytes_total", operation="put") > len(data)


@on_both
def test_a_call_with_a_bad_file_does_not_start(served, backend, client, tmp_path):
    good, gone, damaged = (client.upload(unique().encode(), name="a.txt") for _ in range(3))
    backend.objects().delete(key_of(served, backend, gone["ref"]))
    backend.objects().put(key_of(served, backend, damaged["ref"]), unique().encode())
    before = len(served.journal.starts())
    for file, user, words in [
        ("s3://bucket/key", None, "not a ref"),
        (good | {"name": "b.txt"}, None, "its name is not that of its ref"),
        (str(Ref.parse(good["ref"])._replace(name="b.txt")), None, "nothing is stored"),
        (str(Ref.parse(good["ref"])._replace(name="../b.txt")), None, "not a ref"),
        (str(Ref.parse(good["ref"])._replace(size=20_000_001)), None, "the limit is 20000000 bytes"),
        (good, "bo", "nothing is stored"),
        (gone, None, "it has expired"),
        (damaged, None, "damaged"),
    ]:
        reply = client.call("reverse", {"file": file}, user_id=user, **WRITES)
        assert (reply.error, reply.issues[0].path) == ("invalid_arguments", "/file") and words in reply.detail
    assert client.call("publish", {"file": gone}, **WRITES).error == "invalid_arguments"  # nobody is asked
    assert len(served.journal.starts()) == before

    with served.blocking_client() as without_access:
        for caller in (client, without_access):
            assert reason_of(caller.download, damaged, tmp_path / "out") == "damaged"
    assert list(tmp_path.iterdir()) == []
    for name in ("../a", "a/b", "a\\b", "..", "", "a\nb", "é" * 128):
        assert reason_of(client.upload, b"data", name=name) == "invalid"
    with served.blocking_client(store=backend.url, max_file_bytes=10) as limited:
        assert reason_of(limited.upload, iter([b"123456"] * 2), name="a") == "too_large"

    done = client.call("report", {"size": 20_000_001}, **WRITES)
    assert done.ok and done.truncated and "was not stored: the file is too large" in done.content["report"]


@on_both
def test_approvers_and_the_audit_trail_see_the_name_size_and_hash_of_a_bare_ref(served, client):
    upload = client.upload(b"the contract", name="contract.pdf")
    call = park(served, "publish", {"file": upload["ref"]})
    asked = show(served, call)
    assert asked.arguments == {"file": upload}
    assert {one["name"]: one["value"] for one in asked.parameters} == {f"file.{key}": upload[key] for key in upload}
    decide(served, call, level="admin")
    assert served.reply(call)["content"] == 12
    assert served.audit(call)[0]["arguments"] == {"file": upload}


@on_both
def test_a_stored_result_has_no_credential_and_its_hash_is_not_audited_beside_a_secret(served, client):
    reply = client.call("echo_secrets", {"pin": "1234"}, **WRITES)
    assert client.fetch(reply)["token"] == "[redacted]"
    (entry,) = served.audit((reply.tenant, reply.id, reply.request_id))
    assert entry.get("stored") is None


@pytest.mark.parametrize("count", [2000, 20_000], ids=["in the request", "too large for one"])
@on_both
def test_a_completion_carries_a_stored_result_to_the_calls_own_user(served, client, count):
    handle = client.submit("render", user_id="ann", **WRITES)
    client.complete(served.journal.wait("token", handle.id)[0]["token"], table(count))
    reply = handle.result()
    assert not reply.replayed and client.fetch(reply) == table(count)


@on_both
def test_a_late_result_and_a_reconciled_one_are_stored_too(served, client):
    first, second = (client.call("late", {"gate": gate}, id=gate, **WRITES) for gate in (unique(), unique()))
    assert first.error == second.error == "outcome_unknown"
    assert client.fetch(client.call("late", {"gate": second.id}, id=second.id, **WRITES)) == table(3000)
    for gate in (first.id, second.id):
        served.journal.open(gate)
    assert client.fetch(eventually(lambda: (r := client.result(first.id)).ok and r, "the late result")) == table(2000)


@on_s3
def test_the_gateway_takes_a_file_and_never_serves_one_as_a_page(served, backend):
    page = "<script>alert(1)</script>"
    with running(served, max_file_bytes=3_000_000) as gateway:
        caller, other = gateway.caller(), gateway.caller("other")
        made = caller.send("POST", "/v1/files?name=pa%22ge.html&user_id=ann", page)
        file = json.loads(made.body)
        assert (made.status, file["media_type"], file["bytes"]) == (201, "text/html", len(page))
        call = {"id": unique(), "tool": "flaky", "arguments": {"file": file}, "user_id": "ann"}
        assert json.loads(caller.post(call).body)["content"] == page

        got = caller.get("/v1/file", ref=file["ref"], user_id="ann")
        assert (got.body, got.headers["content-type"]) == (page, "application/octet-stream")
        assert got.headers["content-disposition"] == "attachment; filename*=UTF-8''pa%22ge.html"
        assert got.headers["x-content-type-options"] == "nosniff"
        assert [
            caller.get("/v1/file", ref=file["ref"]).status,
            other.get("/v1/file", ref=file["ref"], user_id="ann").status,
            other.get("/v1/file", ref=file["ref"], user_id="ann", tenant="acme").status,
            caller.get("/v1/file", ref="../x").status,
            caller.send("POST", "/v1/files?name=..%2Fx", page).status,
            caller.send("POST", "/v1/files?name=x", iter([b"x" * 1_000_001] * 3)).status,
            caller.send("POST", "/v1/files?name=x", page, authorization="").status,
        ] == [404, 404, 403, 400, 400, 413, 401]
        assert "toolfleet_read" in caller.get("/v1/tools", provider="anthropic").body

        ref = json.loads(caller.send("POST", "/v1/files?name=x", "a" * 3_000_000).body)["ref"]
        assert caller.get("/v1/file", ref=ref).body == "a" * 3_000_000
        backend.objects().put(key_of(served, backend, ref), b"b" * 3_000_000)
        with pytest.raises(Exception, match="IncompleteRead"):
            caller.get("/v1/file", ref=ref)


@on_s3
def test_the_commands_upload_download_examine_and_clean(served, backend, client):
    (served.folder / "notes.txt").write_text("some notes")
    file = json.loads(served.cli("upload", "notes.txt", "--tenant", "acme").stdout)
    assert served.cli("download", file["ref"], "copy.txt", "--tenant", "acme", store="").returncode == 0
    assert (served.folder / "copy.txt").read_text() == "some notes"
    assert f"{backend.url} keeps and returns objects" in served.cli("doctor").stdout

    assert "Removed 0 object(s)" in served.cli("store", "clean").stdout
    assert "add --force" in served.cli("store", "clean", "--older-than-days", "0").stderr
    assert client.fetch(file) == b"some notes"
    assert served.cli("store", "clean", "--older-than-days", "0", "--force").returncode == 0
    assert reason_of(client.fetch, file) == "not_found"
