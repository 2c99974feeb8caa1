"""Approvals as a queue: what the approver sees, finding one, deciding, and what has become of it."""

import json
import time
from datetime import UTC, datetime, timedelta

from tests.console.cases import actions, decision, decision_link, queue_of, waiting
from tests.console.web import link, running
from tests.support.waiting import PATIENCE


def listed(answer):
    assert answer.status == 200, answer.text
    return answer.page.values("a", "href", "/approval?")


def form_of(answer):
    return answer.page.values("form", "action", "/approval?")[0]


def test_the_approver_sees_every_value_that_the_tool_will_get(served, console, tenant):
    admin = console.person("admin", tenant)
    with waiting(served, admin, tenant, tool="close_account") as (call, asked):
        assert asked["arguments"] == {"account": "A-17"}
        assert [(one["name"], one["value"], one["source"]) for one in asked["parameters"]] == [
            ("account", "A-17", "sent"),
            ("erase_backups", True, "default"),
            ("refuse", "", "default"),
        ]
        page = admin.get("/approval", tenant=tenant, id=call.id).text
        assert "erase_backups true default Nothing can be restored afterwards." in page
        assert '"A-17" The customer\'s number.' in page and "erase_backups: true" in admin.get("/approvals").text
        shown = served.cli("approvals", "show", call.id, "--tenant", tenant).stdout
        assert "erase_backups = true  (default)\n      Nothing can be restored afterwards." in shown
        admin.api("/decisions", decision(asked))
        assert served.reply(call)["content"] == {"erased": True}


def test_an_approval_that_an_earlier_release_stored_gets_the_live_tools_defaults(served, console, tenant):
    admin = console.token("admin")
    with waiting(served, admin, tenant, tool="close_account") as (call, asked):
        (key,) = served.redis.scan_iter(f"{served.namespace}:*:ask", 100_000)
        stored = json.loads(served.redis.get(key))
        del stored["parameters"], stored["tool_version"]
        served.redis.set(key, json.dumps(stored), keepttl=True)
        assert admin.api("/approval", tenant=tenant, id=call.id).json["parameters"] == asked["parameters"]


def test_ordinary_writing_raises_no_alarm(served, console, tenant):
    admin, said = console.person("admin"), "Merci \u2764\ufe0f, 1\u202f200\u00a0€, می\u200cخواهم"
    with waiting(served, admin, tenant, {"to": said}, user_request=said) as (call, _):
        page = admin.get("/approval", tenant=tenant, id=call.id).body
        assert page.count(said) == 2 and "<mark>" not in page


def test_filters_forgive_and_say_when_none_matches(served, console, tenant):
    admin, approver = console.person("admin"), console.person("approver", tenant)
    with (
        waiting(served, admin, tenant, {"cents": 90_000}, user_request="Pay the Roofer") as (large, _),
        waiting(served, admin, tenant, tool="close_account", user_id="dana") as (closing, _),
        waiting(served, admin, f"{tenant}-eu") as (other, _),
    ):

        def found(person, **query):
            links = " ".join(listed(person.get("/approvals", **query)))
            return [call for call in (large, closing, other) if call.id in links]

        for typed in (tenant, tenant.upper(), f"{tenant} "):
            assert found(admin, tenant=typed) == found(approver, tenant=typed) == [large, closing]
        assert found(admin, tenant=tenant[3:]) == [large, closing, other]
        assert found(approver, tenant=tenant[:9]) == found(approver) == [large, closing]
        assert found(admin, tool="Close Account") == found(admin, q="DANA") == found(admin, q="backups") == [closing]
        assert found(admin, q="roofer 90000") == found(admin, q=large.id[2:]) == [large]
        assert (found(approver, mine=1), found(admin, mine=1)) == ([closing], [large, closing, other])
        nothing = approver.get("/approvals", q=other.id).text
        assert "None matches this filter" in nothing and "Show all 2" in nothing and "Nothing waits" not in nothing
        command = served.cli("approvals", "list", "--tenant", tenant.upper())
        assert (command.stdout, f"did you mean --tenant {tenant}?" in command.stderr) == ("", True)


def test_deciding_leads_to_the_next_that_one_may_decide_and_then_to_the_same_list(served, console, tenant):
    admin, approver = console.token("admin"), console.person("approver")
    with (
        waiting(served, admin, tenant) as (first, _),
        waiting(served, admin, tenant, {"cents": 90_000}) as (large, _),
        waiting(served, admin, tenant) as (last, _),
        waiting(served, admin, f"{tenant}-eu"),
    ):
        page = approver.send("GET", listed(approver.get("/approvals", tenant=tenant, q="supplier"))[0])
        page = approver.submit(form_of(page), {"decision": "approve"})
        assert f"Approved: pay for {tenant}, call {first.id}" in page.text and last.id in form_of(page)
        page = approver.submit(form_of(page), {"decision": "deny"})
        assert f"Denied: pay for {tenant}, call {last.id}" in page.text
        assert [large.id in one for one in listed(page)] == [True]
        assert {"supplier", tenant} <= set(page.page.values("input", "value"))
        assert served.reply(first)["ok"] and served.reply(last)["error"] == "denied"


def test_next_skips_nothing_when_others_were_decided_meanwhile(served, console, tenant):
    admin = console.person("admin")
    with queue_of(served, admin, tenant, range(53)) as queue:
        (following,) = admin.get("/approvals", tenant=tenant).page.values("a", "href", "/approvals?")
        for asked in (queue[0], queue[49]):
            admin.api("/decisions", decision(asked, approve=False))
        second = listed(admin.send("GET", following))
        assert [asked["id"] in one for asked, one in zip(queue[50:], second, strict=True)] == [True] * 3
        page = admin.submit(form_of(admin.send("GET", second[-1])), {"decision": "deny"})
        assert listed(page) == second[:2] and "49–50 of 50" in page.text


def test_a_form_that_is_sent_again_gives_the_true_result(served, console, tenant):
    admin, other = console.person("admin"), console.person("admin")
    with running(console.file, **served.settings) as replica, waiting(served, admin, tenant) as (call, asked):
        form = {"decision": "approve", "once": "1"}
        assert all("Approved: pay" in admin.submit(decision_link(asked), form).text for _ in range(2))
        admin.address = replica.address
        assert "You had already approved this call" in admin.submit(decision_link(asked), form).text
        assert "was not recorded" in admin.submit(decision_link(asked), {"decision": "deny"}).text
        late = other.submit(decision_link(asked), form).text
        assert "was not recorded" in late and f"Approved by{admin.name}" in late
        assert served.reply(call)["ok"]
    assert actions(served, tenant) == [("approve", admin.name)] and len(served.journal.effects(call.id)) == 1


def test_a_decision_after_the_session_has_ended_is_said_not_to_be_recorded(served, console, tenant):
    admin = console.person("admin")
    with waiting(served, admin, tenant) as (call, asked):
        admin.cookie = ""
        sign_in = admin.submit(decision_link(asked), {"decision": "approve"})
        assert "not recorded" in sign_in.text
        answer = admin.post(sign_in.page.values("form", "action")[0], {"token": admin.secret})
        admin.cookie = answer.headers["set-cookie"].partition(";")[0]
        page = admin.send("GET", answer.headers["location"])
        assert "not recorded" in page.text and call.id in form_of(page)
        stale = admin.post(decision_link(asked), {"decision": "approve"})
        assert "not recorded" in stale.text and decision_link(asked) in stale.page.values("a", "href")
        assert actions(served, tenant) == []


def test_an_approval_that_has_ended_says_how_and_why(served, console, tenant, monkeypatch):
    monkeypatch.setattr("toolfleet.admin.approvals._TRAIL_SECONDS", PATIENCE)
    admin = console.person("admin")

    def page(call):
        return admin.get("/approval", tenant=tenant, id=call.id).text

    with waiting(served, admin, tenant) as (call, _):
        admin.submit(link("/cancel", tenant=tenant, id=call.id), {"note": "a duplicate"})
        assert served.reply(call)["error"] == "cancelled"
    assert all(part in page(call) for part in ("it was cancelled", f"Cancelled by{admin.name}", "a duplicate"))
    with waiting(served, admin, tenant, {"refuse": "the account is frozen"}, "close_account") as (call, asked):
        admin.api("/decisions", decision(asked))
        assert served.reply(call)["error"] == "failed"
    assert "Approved, but it failed" in page(call) and "the account is frozen" in page(call)


def test_an_expired_approval_says_so_and_is_not_counted_even_before_it_is_swept(served, console, tenant):
    admin = console.person("admin")
    with waiting(served, admin, tenant) as (call, _):
        assert "Approvals1 " in admin.get("/").text
        (key,) = served.redis.scan_iter(f"{served.namespace}:*:ask", 100_000)
        entry = json.loads(stored := served.redis.get(key[:-4]))
        entry["p"]["ends"] = int(time.time() * 1000) - 60_000  # no sweep is due for a day
        served.redis.set(key[:-4], json.dumps(entry), keepttl=True)
        assert "Approvals0 " in admin.get("/").text and "Nothing waits" in admin.get("/approvals").text
        assert "Expired" in admin.get("/approval", tenant=tenant, id=call.id).text
        served.redis.set(key[:-4], stored, keepttl=True)
    deadline = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    call = served.send("pay", {"to": "supplier", "cents": 1}, tenant=tenant, deadline=deadline)
    assert served.reply(call)["error"] == "expired"
    page = admin.get("/approval", tenant=tenant, id=call.id)
    assert page.status == 404 or "it expired, since" in page.text  # on a slow machine it never began to wait
