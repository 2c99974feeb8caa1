"""Dead letters on a real fleet."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import time
import tracemalloc
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from tests.admin.letters import (
    actions,
    bury,
    collect,
    connect,
    headers,
    lines,
    listed,
    refusal,
    replayed,
    reply_to_replay,
)
from tests.support.fleet import TOOLFLEET, request
from tests.support.waiting import eventually
from toolfleet.admin import DeadLetters, Progress, Selection
from toolfleet.errors import SetupError
from toolfleet.ledger.letters import Marks
from toolfleet_contracts.identity import call_key

FAILS_AT_FIRST = {"fail": "unreachable", "fail_times": 3}


def start(fleet, *arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen([*TOOLFLEET, *arguments], env=fleet.environment({"TERM": "xterm"}), text=True, **streams)


def test_a_failed_call_that_is_replayed_really_runs(served, tenant):
    arguments = FAILS_AT_FIRST | {"value": 2**70 + 1}
    call = served.send("write_retried", arguments, tenant=tenant, headers=[("traceparent", b"00-1")])
    assert served.reply(call)["error"] == "failed"
    (letter,) = lines(served.cli("dlq", "list", "--tenant", tenant, "--since", "1h", "--json"))
    assert (letter["reason"], letter["id"], letter["standing"]) == ("retries_exhausted", call.id, "ready")

    (dry,) = lines(served.cli("dlq", "replay", "--tenant", tenant, "--dry-run", "--json"))
    assert dry["result"] == "replayed" and not actions(served, tenant)
    assert [r.source for r in served.history.requests if r["id"] == call.id] == [call.source]

    assert served.cli("dlq", "replay", letter["letter"], "--by", "on-call").returncode == 0
    (entry,) = actions(served, tenant)
    assert (entry["action"], entry["operator"], entry["letter"]) == ("replay", "on-call", letter["letter"])
    assert served.reply(entry.name)["content"]["value"] == 2**70 + 1
    assert len(served.journal.effects(call.id)) == 1
    (again,) = [r for r in served.history.requests if r.name == entry.name]
    assert (again.key, again.headers) == (tenant.encode(), [("traceparent", b"00-1")])

    (shown,) = lines(served.cli("dlq", "show", letter["letter"], "--json"))
    assert (shown["state"], shown["closed_by"], shown["standing"]) == ("replayed", "on-call", "settled")
    assert shown["request"] == call.fields


async def test_replaying_twice_and_twice_at_once_has_one_effect(served, tenant):
    ids = bury(served, 30, tenant, copies=2, arguments={"seconds": 0.1})
    first, second = await asyncio.gather(replayed(served, tenant), replayed(served, tenant))
    assert {r.letter.call for r in first + second if r.result == "replayed"} == set(ids)
    assert await replayed(served, tenant) == []
    served.settle()
    assert [len(served.journal.effects(id)) for id in ids] == [1] * 30


async def test_a_crash_between_sending_and_marking_repeats_one_request(served, tenant, monkeypatch):
    async def crash(*_):
        raise SetupError("cut off")

    (id,) = bury(served, 1, tenant)
    with monkeypatch.context() as patch, pytest.raises(SetupError, match="cut off"):
        patch.setattr(Marks, "write", crash)
        await replayed(served, tenant)
    served.journal.wait("effect", id)
    (report,) = await replayed(served, tenant)
    assert all(reply["ok"] for reply in served.replies((tenant, id, report.letter.replay_request_id), 2))
    assert len(served.journal.effects(id)) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
async def test_an_interrupted_replay_is_finished_by_the_next(served, tenant, number):
    ids = bury(served, 200, tenant)
    with start(served, "dlq", "replay", "--tenant", tenant, "--yes", "--rate", "10") as process:
        assert "replayed" in process.stdout.readline()
        process.send_signal(number)
        said = process.stderr.read()
    assert said == ("toolfleet: interrupted; run the same command again to finish\n" if number == signal.SIGINT else "")
    assert 0 < len(await replayed(served, tenant)) < 200
    served.settle()
    assert [len(served.journal.effects(id)) for id in ids] == [1] * 200
    assert {entry["id"] for entry in actions(served, tenant)} == set(ids)


async def test_the_rate_is_a_limit(served, tenant):
    bury(served, 11, tenant)
    began = time.monotonic()
    assert len(await replayed(served, tenant, rate=20)) == 11
    assert time.monotonic() - began >= 0.5


async def test_a_passed_deadline_holds_a_letter_until_it_is_lifted(served, tenant):
    fields = request("write", tenant=tenant, deadline="2020-01-01T00:00:00Z", reply_to=served.topic("replies.late"))
    served.dead_letter(served.send_all([fields])[0])
    (report,) = await replayed(served, tenant, lift_deadline=True)
    assert (report.result, report.plan.standing) == ("skipped", "invalid")
    served.create_topic("replies.late")
    done = served.cli("dlq", "replay", report.letter.id)
    assert done.returncode == 1 and "skipped" in done.stdout and "--lift-deadline" in done.stdout
    assert served.cli("dlq", "replay", report.letter.id, "--lift-deadline").returncode == 0
    assert reply_to_replay(served, report)["ok"]


async def test_a_replay_keeps_the_entry_that_it_relied_on(served, tenant):
    (id,) = bury(served, 1, tenant)
    served.reply(served.send(id=id, tenant=tenant))
    async with connect(served) as connections:
        key = (await connections.store()).key("call", call_key(tenant, id))
        served.redis.expire(key, 60)
        (report,) = await listed(served, tenant=tenant)
        assert report.plan.standing == "settled" and served.redis.ttl(key) <= 60
        served.workers[0].freeze()  # or its claim would renew the entry
        try:
            await replayed(served, tenant)
            assert served.redis.ttl(key) > 80_000
        finally:
            served.workers[0].thaw()


async def test_filters_and_discard(served, tenant):
    served.expect_error("unexpected exception")
    served.dead_letter(served.send("read", {"fail": "exception"}, tenant=tenant, id="early"))
    (early,) = await listed(served, tenant=tenant)
    between = datetime.now(UTC)
    served.dead_letter(served.send("write", tenant=tenant, id="late", v=9))

    async def calls(**filters):
        return [report.letter.call for report in await listed(served, tenant=tenant, **filters)]

    assert await calls() == ["early", "late"]
    assert await calls(tool="read") == await calls(until=between) == await calls(call="early") == ["early"]
    assert await calls(reason="invalid_request") == await calls(since=between) == ["late"]

    assert served.cli("dlq", "discard", "--all", "--tenant", tenant, "--yes", "--note", "stale").returncode == 0
    assert await calls() == [] and await calls(closed=True) == ["early", "late"]
    assert [(e["action"], e["note"]) for e in actions(served, tenant)] == [("discard", "stale")] * 2
    assert all(served.redis.ttl(key) > 30 * 86_400 for key in served.redis.scan_iter(f"{served.namespace}:*:letter:*"))

    assert await replayed(served, tenant) == []
    assert lines(served.cli("dlq", "replay", early.letter.id, "--json"))[0]["result"] == "replayed"
    assert reply_to_replay(served, early)["error"] == "failed"


async def test_a_dry_run_reads_to_the_end_and_discards_nothing(served, tenant):
    ids = bury(served, 2, tenant)
    async with connect(served) as connections:
        letters, progress = DeadLetters(connections), Progress()
        await collect(letters.discard(Selection(tenant=tenant), by="operator", dry_run=True, progress=progress))
        assert progress.read == progress.total
    assert sorted(report.letter.call for report in await listed(served, tenant=tenant)) == sorted(ids)


def test_on_a_terminal_it_asks_and_shows_progress(served, tenant):
    ids = bury(served, 3, tenant)
    ours, theirs = pty.openpty()
    with start(served, "dlq", "replay", "--tenant", tenant, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, b"y\n")
        screen = b""
        with suppress(OSError):  # how a terminal ends
            while data := os.read(ours, 65536):
                screen += data
    os.close(ours)
    assert process.returncode == 0
    assert all(text in screen.decode() for text in ("Replay 3 of 3?", "━", "3 replayed", *ids))


def test_a_callers_text_stays_text(served, tenant):
    nasty = "\x1b[2J[bold]\n\x9b\u202eé"
    served.dead_letter(served.send(nasty, {nasty: nasty}, tenant=tenant, id=nasty, v=9, headers=[("h", nasty)]))
    table = served.cli("dlq", "list", "--tenant", tenant).stdout
    assert len(table.splitlines()) == 2
    shown = served.cli("dlq", "show", table.splitlines()[1].split()[0]).stdout
    skipped = served.cli("dlq", "replay", "--tenant", tenant, "--yes").stdout
    assert "cannot become a valid request: /v" in skipped
    for text in (table, shown, skipped):
        assert r"\x1b[2J[bold]\n\x9b\u202eé" in text and text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["replay"], 2, "say what to replay"),
        (["discard", "--all"], 2, "add --yes"),
        (["list", "--reason", "nope"], 2, "retries_exhausted"),
        (["show", "0" * 12], 1, "no dead letter"),
    ],
)
def test_errors_are_one_line(served, arguments, code, words):
    assert words in refusal(served.cli("dlq", *arguments), code)


async def test_nothing_happens_without_its_audit_entry_or_is_marked_without_its_request(fleet):
    fields = request("read")
    fleet.create_topic("replies.gone")  # so that only the calls topic is missing
    gone = headers(fields, f"{fleet.topic('calls.gone')}/0/0", 1, effect="read")
    fleet.send_raw(json.dumps(fields).encode(), topic="dead", headers=gone)
    assert [report.result for report in await replayed(fleet, "acme")] == ["rejected"]

    fleet.recorder.forget(fleet.topic("audit"))
    fleet.admin.delete_topics([fleet.topic("audit")])[fleet.topic("audit")].result()
    eventually(lambda: fleet.topic("audit") not in fleet.admin.list_topics(timeout=10).topics, "the topic to go")
    bury(fleet, 1, "acme")
    with pytest.raises(SetupError, match="audit"):
        await replayed(fleet, "acme", allow_forgotten=True)
    fleet.recorder.catch_up()
    assert not fleet.history.requests and len(await listed(fleet)) == 2


async def test_many_letters_stream(fleet):
    # A pass holds a few fetches at once, and how many is a matter of timing. So the bound is a share of the topic.
    count, size = 4000, 12_000
    bury(fleet, count, "acme", arguments={"value": "x" * size})
    fleet.recorder.catch_up()
    tracemalloc.start()
    try:
        async with connect(fleet) as connections:
            assert sum([len(batch) async for batch in DeadLetters(connections).scan(Selection())]) == count
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < count * size / 2
    assert not list(fleet.redis.scan_iter(f"{fleet.namespace}:*", count=10_000))
    with start(fleet, "dlq", "list") as process:
        assert process.stdout.readline().startswith("LETTER")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
