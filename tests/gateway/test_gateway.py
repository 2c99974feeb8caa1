"""The gateway as a process, before a real fleet."""

import asyncio
import json
import os
import subprocess
from contextlib import closing
from http.client import HTTPResponse

import psutil
import pytest

from scripts.stack import Kafka
from tests.console.web import link
from tests.gateway.web import Caller, answer_on, call, next_event, running
from tests.long_calls.waiting_tools import PAGE
from tests.support.fleet import ROOT
from tests.support.waiting import PATIENCE, eventually
from toolfleet.admin.tokens import Tokens, make_token
from toolfleet.broker.polling import Poller
from toolfleet.gateway import Gateway
from toolfleet.settings import Settings

STREAM = {"accept": "text/event-stream"}


def problem(answer):
    assert answer.json.keys() == {"error", "detail"}
    return answer.status, answer.json["error"]


def test_a_write_that_is_posted_twice_runs_once(served, caller):
    body = call()
    first, second = caller.post(body), caller.post(body)
    assert (first.status, first.json["ok"], first.json["tenant"]) == (200, True, "acme")
    assert (second.json["content"], second.json["replayed"]) == (first.json["content"], True)
    assert len(served.journal.effects(body["id"])) == 1


def test_a_failed_call_runs_again_only_under_a_new_request_id(caller):
    body = call(arguments={"fail": "unreachable", "fail_times": 1})
    assert [(answer.status, answer.json["error"]) for answer in map(caller.post, [body] * 2)] == [(200, "failed")] * 2
    assert caller.post(body | {"request_id": "again"}).json["ok"]


def test_another_call_under_an_open_id_gets_its_own_reply(served, caller):
    body = call(arguments={"gate": "taken"}, user_id="ann")
    first = caller.open("POST", "/v1/calls?wait=120", body)
    served.journal.wait("start", body["id"])
    assert caller.post(body | {"user_id": "bob"}).json["error"] == "conflict"
    served.journal.open("taken")
    assert answer_on(first).json["ok"]
    assert caller.post(body | {"arguments": {}}, wait=0).json.get("state") != "finished"


def test_numbers_and_the_requests_fields_pass_unchanged(caller):
    value = f'[{2**200},{-(2**63) - 1},19.99,0.1,1.0,1.7976931348623157e+308,"東京\\u0000"]'
    answer = caller.post(f'{{"id":"numbers","tool":"read","arguments":{{"value":{value}}}}}'.encode())
    assert f'"value":{value}' in answer.body
    assert f'"value":{value}' in caller.get(id="numbers").body
    fields = {"user_id": "ann", "session_id": "s", "context": {"n": 2**70}}
    for amount in ("12345678901234567890.123456789", 19.99):
        reply = caller.post(call("about", {"amount": amount}, call_id="c", reply_to="elsewhere", **fields)).json
        assert (reply["content"], reply["call_id"]) == (fields | {"amount": str(amount)}, "c")
    assert caller.post(call(deadline="2001-01-01T00:00:00Z")).json["error"] == "expired"


def test_a_priority_is_passed_on_and_an_unknown_one_is_named(served, caller):
    assert caller.post(body := call(priority="high")).json["ok"]
    served.recorder.catch_up()
    assert [sent.get("priority") for sent in served.history.requests if sent.get("id") == body["id"]] == ["high"]
    refused = caller.post(call(priority="urgent"))
    assert refused.status == 400 and "/priority: must be 'high', 'normal' or 'low'" in refused.body


def test_a_call_that_outlasts_its_wait_is_fetched_by_its_own_user_alone(served, gateway, caller):
    body = call("read", {"gate": "slow"}, id="a/b &c=東", user_id="ann")
    accepted = caller.post(body, wait=0)
    assert (accepted.status, accepted.json["id"]) == (202, body["id"])
    served.journal.wait("start", body["id"])
    where = accepted.headers["location"]
    assert caller.send("GET", f"{where}&wait=0.05").json == {"tenant": "acme", "id": body["id"], "state": "running"}
    waiting = caller.open("GET", f"{where}&wait=120")
    served.journal.open("slow")
    assert answer_on(waiting).json["reply"]["ok"]
    others = caller.get(id=body["id"]), gateway.caller("globex").get(id=body["id"], user_id="ann")
    assert [answer.json["state"] for answer in others] == ["not_found"] * 2


def test_a_call_that_waits_for_a_person_can_be_cancelled(caller):
    body = call("wire")
    assert caller.post(body, wait=0).status == 202
    eventually(lambda: caller.get(id=body["id"]).json["state"] == "pending_approval", "the call to be parked")
    assert caller.post(body, wait=0).status == 202
    ended = caller.send("DELETE", link("/v1/call", tenant="acme", id=body["id"], wait=PATIENCE))
    assert (ended.status, ended.json["reply"]["error"]) == (200, "cancelled")
    assert caller.send("DELETE", "/v1/call?id=never-sent").status == 202


@pytest.mark.parametrize("headers", [{}, STREAM], ids=["json", "stream"])
def test_a_client_that_disconnects_frees_its_place_and_cancels_nothing(served, gateway, caller, headers):
    body = call(arguments={"gate": (gate := f"left-{len(headers)}")})
    with closing(caller.open("POST", "/v1/calls?wait=3600", body, **headers)):
        served.journal.wait("start", body["id"])
        gateway.wait_waiting(1)
    gateway.wait_metric("toolfleet_gateway_requests_open", 0)
    served.journal.open(gate)
    assert caller.get(id=body["id"], wait=PATIENCE).json["reply"]["ok"]
    assert len(served.journal.effects(body["id"])) == 1


def test_a_stream_gives_updates_as_they_come_and_then_the_reply(served, caller):
    text = 'one\n\nevent: reply\r\ndata: {"ok": true}\n\n'
    body = call("narrate", {"text": text, "gate": "told"})
    with closing(caller.open("POST", "/v1/calls", body, **STREAM)) as connection:
        response, output = connection.getresponse(), ""
        assert response.headers["content-type"] == "text/event-stream"
        while output != text:
            name, update = next_event(response)
            assert (name, update["done"], update["message"]) == ("update", 1, "half")
            output += update.get("output", "")
        eventually(lambda: caller.get(id=body["id"]).json.get("progress"), "the status to have the progress")
        served.journal.open("told")
        name, reply = next_event(response)
        assert (name, reply["content"], next_event(response)) == ("reply", "told", None)


@pytest.mark.parametrize(
    ("tenant", "said", "expected"),
    [
        ("acme", {"result": {"n": 2**80}}, {"ok": True, "content": {"n": 2**80}}),
        ("own", {"error": "out of disk", "applied": False}, {"ok": False, "error": "failed"}),
    ],
)
def test_a_completion_needs_only_its_token_and_the_first_counts(gateway, tmp_path, tenant, said, expected):
    def complete(token, body):
        return Caller(gateway.http, "").send("POST", f"/v1/completions/{token}", body)

    caller, body = gateway.caller(tenant), call("render", {"file": str(tmp_path / "token")})
    waiting = caller.open("POST", "/v1/calls?wait=120", body)
    eventually(lambda: caller.get(id=body["id"]).json["state"] == "waiting", "the call to wait")
    token = (tmp_path / "token").read_text()
    for wrong in ("nonsense", token[:-32] + "0" * 32):
        assert problem(complete(wrong, said)) == (404, "not_found")
    for bad in (b"{", {}, {"result": 1, "error": "both"}, {"error": ""}, {"result": "x" * 899_980}):
        assert problem(complete(token, bad)) == (400, "invalid")
    assert problem(complete(token, {"result": "x" * 1_000_000})) == (413, "too_large")
    assert complete(token, said).json == {"ok": True}
    assert expected.items() <= answer_on(waiting).json.items()
    assert problem(complete(token, {"result": "second"})) == (409, "conflict")
    assert token not in gateway.get("/metrics")[1] + gateway.tail()


def test_the_link_to_sign_in_is_in_a_reply_or_a_status(served, caller):
    refused = caller.post(call("publish", {"needs": "sign_in", "gate": "signed"}))
    assert (refused.status, refused.json["error"], refused.json["auth_url"]) == (200, "auth_required", PAGE)
    body = call("publish", {"needs": "later_sign_in", "gate": "signed"})
    assert caller.send("POST", "/v1/calls?wait=0", body).status == 202
    eventually(lambda: caller.get(id=body["id"]).json.get("auth_url") == PAGE, "the link")
    served.journal.open("signed")
    assert caller.post(body).json["content"] == "published"


def test_tools_are_listed_for_the_token_and_in_a_providers_format(gateway, caller):
    def names(answer):
        return [tool["name"] for tool in answer.json["tools"]]

    reads = names(gateway.caller(allow_writes=False).get("/v1/tools"))
    assert reads == names(caller.get("/v1/tools", allow_writes="false"))
    assert "read" in reads and set(names(caller.get("/v1/tools"))) - set(reads) == {
        "publish",
        "render",
        "wire",
        "write",
    }
    assert "inputSchema" in caller.get("/v1/tools").json["tools"][0]
    assert "input_schema" in caller.get("/v1/tools", provider="anthropic").json["tools"][0]
    assert "'openai'" in caller.get("/v1/tools", provider="other").json["detail"]


def test_many_tenants_share_the_connections_to_kafka(served, gateway):
    def connections():
        port = int(served.kafka.rpartition(":")[2])
        return sum(1 for each in psutil.Process(gateway.pid).net_connections() if each.raddr[1:] == (port,))

    tenants = [f"tenant-{n}" for n in range(20)]
    caller = gateway.caller(*tenants, "own")
    assert caller.post(call(tenant=tenants[0])).json["ok"]
    before = connections()
    assert [caller.post(call(id="same", tenant=tenant)).json["content"]["tenant"] for tenant in tenants] == tenants
    assert 0 < connections() <= before + 1
    assert caller.post(call(id="same", tenant="own")).json["content"]["tenant"] == "own"
    assert "tenant: is required" in caller.post(call()).json["detail"]
    assert "tenant: is required" in caller.get(id="same").json["detail"]


def test_a_token_opens_only_what_it_names(served, gateway, caller):
    body, reader = call(), gateway.caller(allow_writes=False)
    stranger = Caller(gateway.http, "tf_wrong").post(body)
    assert (problem(stranger), stranger.headers["www-authenticate"]) == ((401, "unauthorized"), "Bearer")
    refused = [
        gateway.caller(role="admin", allow_writes=False).post(body),
        reader.post(body),
        reader.get("/v1/tools", allow_writes="true"),
        caller.post(body | {"tenant": "globex"}),
        caller.get(tenant="globex", id="x"),
        caller.get("/v1/tools", tenant="globex"),
        caller.send("DELETE", "/v1/call?tenant=globex&id=x"),
    ]
    assert {problem(answer) for answer in refused} == {(403, "forbidden")}
    assert problem(caller.send("POST", "/v1/calls", body, host="rebound.example")) == (421, "wrong_host")
    assert reader.post(body | {"allow_writes": False}).json["error"] == "not_permitted"
    assert served.journal.effects(body["id"]) == []


@pytest.mark.parametrize(
    ("target", "body", "cause"),
    [
        ("", b"", "the body is not valid JSON"),
        ("", b'{"id": "x", "tool": ', "the body is not valid JSON"),
        ("", b'{"id": "x", "tool": "read", "arguments": {"value": NaN}}', "the body is not valid JSON"),
        ("", b'{"id": "\\ud800", "tool": "read"}', "the body is not valid JSON"),
        ("", b'{"id": "\xff"}', "the body is not UTF-8"),
        ("", b"[]", "must be a JSON object"),
        ("", b"[" * 5000, "nested more than 64 levels"),
        ("", {"tool": "read"}, "/id: is required"),
        ("", call(allow_writes="yes"), "/allow_writes: must be true or false"),
        ("?wait=-1", call(), "wait: must be greater than or equal to 0"),
        ("?wait=1e9", call(), "wait: must be less than or equal to 3600"),
        ("?wait=nan", call(), "wait: must be a finite number"),
        ("?wait=1&wait=2", call(), "wait: is given more than once"),
        ("?wiat=1", call(), "wiat: is not one of wait"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(caller, target, body, cause):
    answer = caller.send("POST", f"/v1/calls{target}", body)
    assert problem(answer) == (400, "invalid") and cause in answer.json["detail"]


def test_a_body_past_the_limit_is_refused_however_it_comes(caller):
    def padded(size):
        body = call("read", {"value": ""})
        return json.dumps(body | {"arguments": {"value": "x" * (size - len(json.dumps(body)))}}).encode()

    assert caller.post(padded(890_000)).json["ok"]
    whole = caller.send("POST", "/v1/calls", padded(8_000_000), connection="close")
    in_chunks = caller.send("POST", "/v1/calls", iter([b" " * 100_000] * 20))
    for answer in (whole, in_chunks, caller.post(padded(900_000))):
        assert problem(answer) == (413, "too_large") and "900000" in answer.json["detail"]
    with caller.raw(b"Content-Length: 9000000000\r\n\r\n") as announced:
        assert announced.recv(100).startswith(b"HTTP/1.1 413")


async def test_clients_that_stall_are_let_go_and_a_quiet_stream_is_kept(served, monkeypatch):
    monkeypatch.setattr("toolfleet.gateway.answers.HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr("toolfleet.telemetry.http.STALL_SECONDS", 0.5)
    secret, token = make_token("agent", "caller", ["acme"], allow_writes=True)
    server = Gateway(Settings(**served.settings), Tokens(token), None)

    def stall(caller):
        body = call(arguments={"gate": "quiet"})
        stream = caller.open("POST", "/v1/calls", body, **STREAM)
        events = stream.getresponse()
        assert events.read(3) == b":\n\n"
        with monkeypatch.context() as patch:
            patch.setattr("toolfleet.web.bodies.BODY_SECONDS", 0.05)
            with caller.raw(b"Content-Length: 50\r\n\r\n{") as in_body, caller.raw(b"Content-") as in_headers:
                response = HTTPResponse(in_body)
                response.begin()
                assert (response.status, json.loads(response.read())["error"]) == (408, "too_slow")
                assert in_headers.recv(100) == b""
        served.journal.open("quiet")
        with closing(stream):
            assert b'event: reply\ndata: {"v":1' in events.read()

        assert caller.post(call("read", {"size": 800_000}, id="large")).json["ok"]
        ask = f"GET /v1/call?id=large HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {secret}\r\n\r\n".encode()
        with caller.raw(b"\r\n" + ask * 30) as never_reads:

            def served_here():
                return [each for each in psutil.Process().net_connections() if each.raddr == never_reads.getsockname()]

            eventually(served_here, "the connection")
            eventually(lambda: not served_here(), "the gateway to drop the connection")

    async with server.serving("127.0.0.1:0") as address:
        await asyncio.to_thread(stall, Caller(address, secret))
        assert (await server._clients.of(None))._transport._pending == {}


async def test_a_kafka_client_that_has_died_is_opened_again(served, monkeypatch):
    async def broken(*_):
        raise ZeroDivisionError

    secret, token = make_token("agent", "caller", ["acme"], allow_writes=True)
    body = call(arguments={"gate": "died"})
    async with Gateway(Settings(**served.settings), Tokens(token), None).serving("127.0.0.1:0") as address:
        caller = Caller(address, secret)
        first = asyncio.create_task(asyncio.to_thread(caller.post, body))
        await asyncio.to_thread(served.journal.wait, "start", body["id"])
        with monkeypatch.context() as patch:
            patch.setattr(Poller, "poll", broken)
            assert (await first).status == 202
        served.journal.open("died")
        assert (await asyncio.to_thread(caller.post, body)).json["ok"]
    assert len(served.journal.effects(body["id"])) == 1


def test_a_replica_refuses_past_its_limit_and_drains_while_another_takes_over(served, caller):
    bodies = [call(arguments={"gate": "drained"}) for _ in range(2)]
    with running(served, "--max-requests", "2", "--stop-delay-seconds", "5") as replica:
        there = Caller(replica.http, caller.secret)
        plain = there.open("POST", "/v1/calls?wait=3600", bodies[0])
        stream = there.open("POST", "/v1/calls", bodies[1], **STREAM)
        replica.wait_waiting(2)
        full = there.post(call())
        assert (problem(full), full.headers["retry-after"]) == ((503, "unavailable"), "1")
        assert replica.metric("toolfleet_gateway_requests_total", route="/v1/calls", status="503") == 1
        assert replica.get("/readyz") == (200, "ready\n")
        replica.terminate()
        eventually(lambda: there.get("/readyz").body == "draining\n", "the replica to be unready")
        assert answer_on(plain).status == 202
        assert answer_on(stream).body.startswith("event: status\n")
        assert replica.wait_exit() == 0
        assert [line for line in replica.logs() if line.get("level") in ("warning", "error")] == []
    served.journal.open("drained")
    assert caller.get(id=bodies[0]["id"], wait=PATIENCE).json["reply"]["ok"]
    assert caller.post(bodies[1]).json["ok"]
    assert [len(served.journal.effects(body["id"])) for body in bodies] == [1, 1]


def test_a_call_is_accepted_with_no_worker_and_nobody_gets_in_with_a_bad_tokens_file(fleet):
    with running(fleet) as gateway:
        caller, body = gateway.caller(), call()
        accepted = caller.post(body, wait=0)
        assert (accepted.status, accepted.json["state"]) == (202, "not_found")
        fleet.start_worker()
        assert caller.get(id=body["id"], wait=PATIENCE).json["reply"]["ok"]
        gateway.tokens.write_text("oops")
        assert problem(caller.post(call())) == (503, "unavailable")
        assert (gateway.get("/readyz")[0], gateway.get("/healthz")[0]) == (503, 200)


def test_without_kafka_it_is_unready_and_sends_nothing_until_kafka_is_back(make_fleet, tmp_path):
    with Kafka(tmp_path / "kafka") as kafka:
        fleet = make_fleet(kafka=kafka.bootstrap)
        fleet.start_worker()
        with running(fleet) as gateway:
            caller, body = gateway.caller(), call()
            kafka.freeze()
            gateway.wait_metric("toolfleet_gateway_kafka_up", 0)
            assert gateway.get("/readyz") == (503, "Kafka does not answer\n")
            refused = caller.post(body)
            assert problem(refused) == (503, "unavailable") and "nothing was sent" in refused.json["detail"]
            kafka.thaw()
            gateway.wait_metric("toolfleet_gateway_kafka_up", 1)
            assert not caller.post(body).json.get("replayed")
            assert len(fleet.journal.effects(body["id"])) == 1
        fleet.check()
        fleet.check_at_end = False
        fleet.__exit__()


def test_schemathesis_finds_nothing(gateway, caller, tmp_path):
    program = ROOT / ".venv-schemathesis" / "bin" / "schemathesis"
    assert program.exists(), "run `make env-schemathesis`"
    config = ROOT / "tests/gateway/schemathesis.toml"
    command = [program, "--config-file", config, "run", f"http://{gateway.http}/openapi.json"]
    ref = caller.send("POST", "/v1/files?name=a.txt", b"text").json["ref"]
    environment = os.environ | {"TOKEN": caller.secret, "REF": ref}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for route, status in (("/v1/calls", "200"), ("/v1/call", "200"), ("/v1/call", "202"), ("/v1/tools", "200")):
        assert gateway.metric("toolfleet_gateway_requests_total", route=route, status=status) > 5
    for route, status in (("/v1/files", "201"), ("/v1/file", "200")):
        assert gateway.metric("toolfleet_gateway_requests_total", route=route, status=status) > 1
