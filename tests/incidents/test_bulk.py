"""Incidents as a whole: groups, and actions on everything that matches, in the commands and on the pages."""

import signal
import subprocess
from contextlib import aclosing

import pytest

from tests.admin.letters import actions, bury, connect, lines, listed
from tests.console.cases import letters
from tests.console.web import link
from tests.incidents.cases import call_ids, charges, offered, onward, press
from tests.support.fleet import TOOLFLEET, request
from tests.support.waiting import eventually
from toolfleet.admin import Calls, Selection
from toolfleet.admin.bulk import Bulk
from toolfleet.admin.verbs import Order
from toolfleet_contracts.identity import call_key


def audited(fleet, tenant, action):
    return sorted(entry["id"] for entry in actions(fleet, tenant) if entry["action"] == action)


def test_unknown_outcomes_are_grouped_and_resolved_by_a_filter(served, tenant):
    ids, neighbour = sorted(call.id for call in charges(served, tenant, 3)), charges(served, f"{tenant}-eu", 1)[0]
    served.reply(bug := served.send("buggy", {"pin": "1234"}, tenant=tenant))
    assert lines(served.cli("calls", "list", "--tenant", tenant, "--group", "--json")) == [
        {"count": 3, "tenant": tenant, "tool": "charge_card", "cause": "tool_error"},
        {"count": 1, "tenant": tenant, "tool": "buggy", "cause": "exception"},
    ]
    resolve = (
        "calls",
        "resolve",
        "--not-applied",
        "--tenant",
        tenant,
        "--tool",
        "charge_card",
        "--since",
        "1h",
        "--json",
    )
    assert "add --yes" in served.cli(*resolve).stderr
    assert sorted(row["id"] for row in lines(served.cli(*resolve, "--dry-run"))) == ids and not actions(served, tenant)
    assert (
        sorted(row["id"] for row in lines(served.cli(*resolve, "--yes"))) == audited(served, tenant, "resolve") == ids
    )
    assert lines(served.cli(*resolve, "--yes")) == [] and audited(served, tenant, "resolve") == ids
    left = {call["id"] for call in lines(served.cli("calls", "list", "--json"))}
    assert {bug.id, neighbour.id} <= left and not left & set(ids)
    typo = served.cli("calls", "resolve", "--applied", "--tenant", tenant.upper(), "--yes")
    assert f"matches this filter; try --tenant {tenant}\n" in typo.stderr and not typo.stdout


@pytest.mark.parametrize(("tool", "arguments"), [("charge_card", {"arrives": False}), ("buggy", {"pin": "1234"})])
def test_the_hash_of_a_large_resolve_is_audited_unless_the_tool_has_secrets(served, tenant, tmp_path, tool, arguments):
    served.reply(call := served.send(tool, arguments, tenant=tenant))
    resolve = "calls", "resolve", call.id, "--tenant", tenant, "--applied", "--result", "-", "--json"
    (resolved,) = lines(served.cli(*resolve, input=f'"{"x" * 1_000_000}"', store=tmp_path.as_uri()))
    stored, (entry,) = resolved["outcome"]["stored"], actions(served, tenant)
    assert entry.get("stored") == (None if tool == "buggy" else stored)


def test_an_interrupted_resolve_is_finished_by_the_next(served, tenant):
    ids = sorted(call.id for call in charges(served, tenant, 5))
    resolve = "calls", "resolve", "--not-applied", "--tenant", tenant, "--yes", "--json"
    command, streams = [*TOOLFLEET, *resolve, "--rate", "0.01"], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=served.environment(), text=True, **streams) as slow:
        assert "resolved" in slow.stdout.readline()
        slow.send_signal(signal.SIGINT)
        assert "run the same command again" in slow.stderr.read()
    assert len(lines(served.cli(*resolve))) == 4 and audited(served, tenant, "resolve") == ids


def test_the_hook_settles_what_it_finds_and_no_call_runs_again(served, tenant):
    arrived, lost = charges(served, tenant, 2, arrives=True), charges(served, tenant, 1)
    rows = lines(served.cli("calls", "reconcile", "--tenant", tenant, "--yes", "--json"))
    expected = {call.id: "confirmed" for call in arrived} | {lost[0].id: "still unknown"}
    assert {row["id"]: row["result"] for row in rows} == expected
    assert audited(served, tenant, "reconcile") == sorted(expected)
    assert [call["id"] for call in lines(served.cli("calls", "list", "--tenant", tenant, "--json"))] == [lost[0].id]
    assert lines(served.cli("dlq", "list", "--tenant", tenant, "--group", "--json")) == [
        {"count": 3, "tenant": tenant, "tool": "charge_card", "cause": "outcome_unknown: tool_error"}
    ]
    assert all(len(served.journal.starts(id)) == 1 for id in expected)
    served.recorder.catch_up()
    assert sum(letter.header("toolfleet-tenant") == tenant for letter in served.history.dead) == 3


@pytest.mark.parametrize("tool", ["write", "upsert"])
def test_a_request_that_asks_the_hook_starts_nothing_even_if_the_ledger_has_lost_its_call(served, tenant, tool):
    (call,) = served.send_all([request(tool, tenant=tenant)], headers=[("toolfleet-reconciling", b"1")])
    assert (served.reply(call)["error"], served.journal.starts(call.id)) == ("not_permitted", [])


@pytest.mark.parametrize("order", [Order(verb="resolve"), Order(verb="reconcile")], ids=lambda order: order.verb)
async def test_an_action_takes_only_what_was_counted_as_it_was(served, tenant, order):
    counted, settled = charges(served, tenant, 2)
    async with connect(served) as connections:
        bulk, selection = Bulk(connections), Selection(tenant=tenant)
        assert await bulk.open(order, selection) and (await bulk.count(selection)).head.total == 2
        charges(served, tenant, 1)
        await Calls(connections).resolve(tenant, settled.id, applied=False, by="another")
        assert await bulk.start(0, by="ann") and not await Bulk(connections, bulk.id).start(0, by="bo")
        async with aclosing(bulk.run()) as batches:
            done = {did.item.call: did async for batch in batches for did in batch}
    assert done.keys() == {counted.id, settled.id} and done[counted.id].word in ("resolved", "asked")
    assert done[settled.id][1:3] == ("unchanged", "another resolved it as not applied")
    assert [entry["id"] for entry in actions(served, tenant) if entry["operator"] == "ann"] == [counted.id]


def test_a_replay_of_all_is_counted_confirmed_stopped_and_followed(served, console, tenant):
    admin, ids, later = console.person("admin"), bury(served, 60, tenant), f"{tenant}-eu"
    bury(served, 1, later)
    listing = admin.get("/letters", tenant=f"{tenant.upper()} ")
    asking = admin.follow(press(admin, listing, "/letters", "replay"))
    assert "Replay 60 letters?" in asking.text and not actions(served, tenant)
    too_late = bury(served, 1, tenant)

    address = press(admin, asking, "/action", "start", rate="0.01").headers["location"]
    running = eventually(lambda: "1 of 60" in (page := admin.send("GET", address)).text and page, "the first")
    assert running.headers["refresh"]
    assert f"bulk action        replay by {admin.name}: 1 of 60 done" in served.cli("status").stdout
    assert lines(served.cli("status", "--json"))[0]["bulk_actions"] == [
        {"id": address.partition("id=")[2], "verb": "replay", "by": admin.name, "done": 1, "total": 60}
    ]
    stopped = admin.follow(press(admin, running, "/action", "stop"))
    assert admin.name not in served.cli("status").stdout
    assert f"59 are not done: {admin.name} stopped it" in stopped.text and not stopped.headers["refresh"]
    assert "59 are not done" in admin.follow(press(admin, asking, "/action", "start")).text  # an old form
    assert "60 of 60 replayed" in admin.follow(press(admin, stopped, "/action", "start", rate="")).text
    eventually(lambda: "Outcomes60 success" in admin.send("GET", address).text, "the new outcomes")
    assert all(len(served.journal.effects(id)) == 1 for id in ids) and audited(served, tenant, "replay") == sorted(ids)
    assert call_ids(admin.get("/letters", tenant=tenant)) == too_late and len(letters(admin, tenant=later)) == 1
    assert address in admin.get("/actions").page.values("a", "href")


def test_a_form_never_comes_to_mean_a_neighbour_or_everything(served, console, tenant):
    admin, _ = console.person("admin"), (bury(served, 1, tenant), bury(served, 1, f"{tenant}-eu"))
    old = admin.get("/letters", tenant=tenant)
    admin.confirm(press(admin, admin.get("/letters", tenant=tenant), "/letters", "discard"))
    assert "Nothing to replay" in admin.follow(press(admin, old, "/letters", "replay")).text
    assert f"so these are of {tenant}-eu" in admin.get("/letters", tenant=tenant).text
    for path, action in {"/letters": "replay", "/unknown": "applied"}.items():
        assert "ick 1 to 50 rows" in admin.post(path, {"action": action}).text


@pytest.mark.parametrize("path", ["/letters", "/unknown"])
def test_a_list_keeps_its_filter_and_place_while_others_work_on_it(served, console, tenant, path):
    admin, ids = console.person("admin"), {call.id for call in charges(served, tenant, 53)}
    first = admin.get(path, tenant=tenant, tool="Charge Card")
    field, action = {"/letters": ("letter", "discard"), "/unknown": ("call", "not_applied")}[path]
    ticks = [attributes["value"] for _, attributes in first.page.tags if attributes.get("name") == field]
    assert "2 of 2" in admin.confirm(admin.post(path, {"action": action, field: ticks[:2]})).text
    second = admin.send("GET", onward(first))
    assert sorted(call_ids(first) + call_ids(second)) == sorted(ids)
    assert onward(first) in admin.confirm(press(admin, second, path, action)).page.values("a", "href")


def test_resolving_one_call_leads_back_to_the_list_and_tells_the_truth(served, console, tenant):
    ann, bo, (call,) = console.person("admin"), console.person("admin"), charges(served, tenant, 1)
    (look,) = ann.get("/unknown", tenant=tenant, cause="tool_error").page.values("a", "href", "/call?")
    (hers, fields), (his, others) = (offered(person.send("GET", look), "/resolve") for person in (ann, bo))
    for _ in range(2):
        answer = ann.post(hers, fields | {"outcome": "not_applied"})
        assert answer.headers["location"].startswith(link("/unknown", tenant=tenant, cause="tool_error"))
        assert f"{ann.name} resolved it as not applied" in ann.follow(answer).text
    assert f"Not recorded: {ann.name} resolved it" in bo.follow(bo.post(his, others | {"outcome": "applied"})).text
    assert audited(served, tenant, "resolve") == [call.id]


def test_filters_forgive_and_say_when_nothing_matches(served, console, tenant):
    viewer, own, (call,) = console.person("viewer"), console.person("viewer", tenant), charges(served, tenant, 1)
    key = call_key(tenant, call.id)
    for path in ("/letters", "/unknown", "/search"):
        for typed in ({"tenant": tenant.title()}, {"tenant": f"{tenant} "}, {"tenant": tenant[:-2]}):
            assert call_ids(viewer.get(path, **typed)) == call_ids(own.get(path, **typed)) == [call.id]
        for typed in ({"tool": "charge card"}, {"q": call.id[2:9]}, {"q": key}, {"since": "2020-01-01"}):
            assert call_ids(own.get(path, **typed)) == [call.id], (path, typed)
        assert "matches this filter" in own.get(path, until="2020-01-01 12:00:00 UTC").text
        mistaken = own.get(path, since="yesterday-ish")
        assert mistaken.status == 400 and "yesterday-ish" in mistaken.page.values("input", "value")


async def test_a_discarded_unknown_outcome_is_still_unresolved(served, console, tenant):
    admin, _ = console.person("admin"), charges(served, tenant, 2, arrives=True)
    first, second = await listed(served, tenant=tenant)
    assert "still unresolved" in served.cli("dlq", "discard", first.letter.id).stdout
    done = admin.follow(press(admin, admin.get("/letter", letter=second.letter.id), "/letters", "discard"))
    for page in (done, admin.get("/letter", letter=second.letter.id), admin.get("/letters", tenant=tenant, closed=1)):
        assert "still unresolved" in page.text and "without running" not in page.text
    assert len(call_ids(admin.get("/unknown", tenant=tenant))) == 2


def test_only_admins_see_an_exceptions_message_and_everybody_its_place_and_key(served, console, tenant):
    served.audit(call := served.send("buggy", {"pin": "correct-horse"}, tenant=tenant, session_id="s"))
    admin, approver, key = console.person("admin"), console.person("approver"), call_key(tenant, call.id)
    (letter,) = letters(admin, tenant=tenant)
    assert "Ada Lovelace has the pin [redacted]" in admin.get("/letter", letter=letter).text
    pages = {path: approver.get(path, tenant=tenant, session="s") for path in ("/letters", "/search", "/session")}
    pages |= {
        "/letter": approver.get("/letter", letter=letter),
        "/call": approver.get("/call", tenant=tenant, id=call.id),
    }
    for path, page in pages.items():
        assert "LookupError at incidents/app.py" in page.text and "Lovelace" not in page.body, path
    assert all(key in page.text for page in (pages["/letter"], pages["/call"], approver.get("/unknown", tenant=tenant)))
    assert lines(served.cli("calls", "show", call.id, "--tenant", tenant, "--json"))[0]["key"] == key


def test_counts_and_actions_keep_to_the_tokens_tenants_and_role(served, console, tenant):
    own = f"own-{tenant}"
    admin, outsider, viewer = console.person("admin"), console.person("admin", own), console.person("viewer")
    (theirs, _), (ours,) = charges(served, tenant, 2, session_id="s"), charges(served, own, 1, session_id="s")
    for path in ("/letters", "/unknown", "/search", "/session", "/usage"):
        page = outsider.get(path, since="1h", session="s")
        assert own in page.text and tenant not in page.body.replace(own, ""), path
        assert outsider.get(path, tenant=tenant, since="1h", session="s").status == 403
    assert "Unknown outcomes 1 " in outsider.get("/unknown").text and "Dead letters 1 " in outsider.get("/letters").text
    assert call_ids(outsider.get("/search", q=call_key(tenant, theirs.id))) == []

    counted = admin.follow(answer := press(admin, admin.get("/unknown", tenant=tenant), "/unknown", "not_applied"))
    address, _ = offered(counted, "/action")
    assert outsider.send("GET", address).status == outsider.post(address, {"action": "start"}).status == 404
    assert offered(viewer.send("GET", address), "/action")[1] == offered(viewer.get("/unknown"), "/unknown")[1] == {}
    ticked = outsider.post("/unknown", {"action": "applied", "call": call_key(tenant, theirs.id)})
    assert "Nothing to resolve" in outsider.follow(ticked).text
    assert outsider.post(link("/unknown", tenant=tenant), {"action": "applied", "every": 1}).status == 403
    everything = outsider.post(link("/unknown", loose=1), {"action": "not_applied", "every": 1})
    assert "1 of 1 resolved" in outsider.confirm(everything).text
    assert (audited(served, own, "resolve"), actions(served, tenant)) == ([ours.id], [])
    admin.confirm(answer)
    assert outsider.get("/actions").page.values("a", "href", "/action?") == [everything.headers["location"]]


def test_a_list_that_runs_out_of_time_goes_on_and_an_action_still_counts_all(served, console, tenant, monkeypatch):
    monkeypatch.setattr("toolfleet.console.letters._READING_SECONDS", 0)
    admin, _, ids = console.person("admin"), bury(served, 250, "others"), bury(served, 2, tenant)
    page = first = admin.get("/letters", tenant=tenant.upper())
    assert "Nothing so far" in first.text and "lower bound" in first.text
    found = []
    while address := onward(page):
        found += call_ids(page := admin.send("GET", address))
    assert found == ids and "Discard 2 letters?" in admin.follow(press(admin, first, "/letters", "discard")).text
