"""The pages and the API, on a real fleet."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from tests.admin.letters import bury, headers
from tests.console.cases import actions, decision, decision_link, exhausted, letters, unknown, waiting
from tests.console.web import link, running
from tests.support.fleet import request

HOSTILE = "../a/\"'><img src=x onerror=alert(1)>{{7*7}}?&#%41+\r\n\x00\u202e"


def test_an_approver_grants_only_user_approvals(served, console, tenant):
    viewer, approver, admin = (console.person(role, tenant) for role in ("viewer", "approver", "admin"))
    with waiting(served, admin, tenant) as (small, asked):
        assert viewer.get("/approval", tenant=tenant, id=small.id).page.values("button", "value") == []
        assert viewer.api("/decisions", decision(asked)).status == 403
        assert approver.api("/decisions", decision(asked, approval="another")).status == 409
        assert approver.api("/decisions", decision(asked, note="fine")).json["by"] == approver.name
        assert served.reply(small)["ok"] and served.audit(small)[0]["authorization"] == "user_confirmed"
    with waiting(served, admin, tenant, {"cents": 90_000}) as (large, asked):
        page = approver.get("/approval", tenant=tenant, id=large.id)
        assert page.page.values("button", "value") == ["deny"] and "above 500 need an admin" in page.text
        assert approver.api("/decisions", decision(asked)).status == 403
        assert approver.post(decision_link(asked), {"decision": "approve"}).status == 403
        assert admin.post(decision_link(asked), {"decision": "approve", "form_key": ""}).status == 403
        assert not served.journal.starts(large.id)
        assert admin.post(decision_link(asked), {"decision": "approve"}).status == 303
        assert served.reply(large)["ok"] and served.audit(large)[0]["authorization"] == "admin_approved"
    with waiting(served, admin, tenant, {"cents": 90_000}) as (denied, asked):
        assert "Denied" in approver.submit(decision_link(asked), {"decision": "deny", "note": "too much"}).text
        assert served.reply(denied)["error"] == "denied" and "too much" in served.reply(denied)["detail"]
        assert f"{approver.name} denied it" in admin.submit(decision_link(asked), {"decision": "approve"}).text
    assert [len(served.journal.effects(call.id)) for call in (small, large, denied)] == [1, 1, 0]
    assert actions(served, tenant) == [("approve", approver.name), ("approve", admin.name), ("deny", approver.name)]


def test_people_who_decide_at_once_give_one_decision(served, console, tenant):
    admin = console.token("admin")
    with waiting(served, admin, tenant) as (call, asked), ThreadPoolExecutor(4) as threads:
        answers = list(
            threads.map(lambda yes: admin.api("/decisions", decision(asked, approve=yes)), [True, False] * 2)
        )
    (winner,) = (answer.json for answer in answers if answer.status != 409)
    assert served.reply(call)["ok"] == winner["approve"] == len(served.journal.effects(call.id))


def test_a_token_for_other_tenants_sees_and_changes_nothing(served, console, tenant):
    admin, outsider = console.person("admin"), console.person("admin", f"own-{tenant}", "another")
    doubt, own = unknown(served, tenant), exhausted(served, f"own-{tenant}")
    served.dead_letter(served.send_raw(b"nobody's"))
    (theirs,), (ours,) = letters(admin, tenant=tenant), letters(outsider)
    with waiting(served, admin, tenant) as (call, asked):
        for answer in [
            *(outsider.get(path, tenant=tenant) for path in ("/approvals", "/unknown", "/letters")),
            *(outsider.get(path, tenant=tenant, id=id) for path in ("/approval", "/call") for id in (call.id, "none")),
            outsider.api("/approvals", tenant=tenant),
            outsider.api("/approval", tenant=tenant, id=call.id),
            outsider.api("/decisions", decision(asked)),
            outsider.post(decision_link(asked), {"decision": "deny"}),
            outsider.post(link("/resolve", tenant=tenant, id=doubt.id, attempt=1), {"outcome": "applied"}),
            outsider.get("/tools"),
        ]:
            assert answer.status == 403
        hidden, absent = outsider.get("/letter", letter=theirs), outsider.get("/letter", letter="0" * 12)
        assert (hidden.status, hidden.body.replace(theirs, "0" * 12)) == (404, absent.body)
        for action in ("replay", "discard"):
            assert outsider.post("/letters", {"action": action, "letter": [ours, theirs]}).status == 404
        assert outsider.api("/approvals").json == {"items": [], "total": 0}
        for path, id in {"/approvals": call.id, "/unknown": doubt.id, "/letters": doubt.id}.items():
            assert id not in outsider.get(path).body and id in admin.get(path, tenant=tenant).body
        overview = outsider.get("/").text
        assert re.search("Approvals0 .*Unknown outcomes0.*Dead letters[1?]", overview), overview
        assert not re.search("Workers|Backlog|Outcomes|Tools", overview)
        assert re.search("Approvals1 .*Unknown outcomes1", console.person("viewer", tenant).get("/").text)
        assert actions(served, tenant) == actions(served, f"own-{tenant}") == []
    assert own.id in outsider.get("/letter", letter=ours).text


def test_hostile_text_stays_text_and_any_id_works(served, console):
    admin, tenant, long = console.person("admin", HOSTILE), HOSTILE, "start " + "x" * 300_000 + " end"
    fields = dict.fromkeys(("user_id", "session_id", "user_request"), HOSTILE)
    doubt = unknown(served, tenant, {HOSTILE: [HOSTILE]}, id=f"{HOSTILE}1", **fields)
    with waiting(served, admin, tenant, {"to": HOSTILE, "details": [long]}, id=HOSTILE, **fields) as (call, _):
        lists = [admin.get(path, tenant=tenant) for path in ("/", "/approvals", "/unknown", "/letters")]
        starts = "/approval?", "/call?", "/letter?"
        hrefs = {href for answer in lists for href in answer.page.values("a", "href", starts)}
        details = {href.partition("?")[0]: admin.send("GET", href) for href in hrefs}
        assert details.keys() == {"/approval", "/call", "/letter"}
        assert long in details["/approval"].text and "invisible or reorder" in details["/approval"].text
        assert "more characters" in lists[1].text
        (decide,) = details["/approval"].page.values("form", "action", "/approval")
        (resolve,) = details["/call"].page.values("form", "action", "/resolve")
        answers = [*lists, *details.values(), admin.submit(decide, {"decision": "approve", "note": HOSTILE})]
        assert served.reply(call)["ok"]
    resolved = admin.post(resolve, {"outcome": "applied", "result": '"<img>"', "note": HOSTILE})
    answers.append(admin.send("GET", resolved.headers["location"]))
    assert "resolved it as applied" in answers[-1].text and len(served.journal.starts(doubt.id)) == 1
    for answer in answers:
        assert answer.status == 200 and "<img src=x onerror=alert(1)>{{7*7}}" in answer.text and "U+202E" in answer.text
        assert not {"\u202e", "\x00"} & set(answer.page.text)
        assert not [tag for tag, attributes in answer.page.tags if tag == "img" or "onerror" in attributes]


def test_no_page_shows_a_secret(served, console, tenant):
    admin, pin = console.person("admin", tenant), "correct-horse-staple"
    doubt = unknown(served, tenant, pin=pin)
    with waiting(served, admin, tenant, {"pin": pin}, user_request=f"my pin is {pin}") as (call, asked):
        answers = [admin.get("/approvals"), admin.api("/approvals"), admin.get("/approval", tenant=tenant, id=call.id)]
        admin.api("/decisions", decision(asked))
        assert served.reply(call)["content"]["pin"] == pin and served.audit(call)
    answers += [admin.get("/call", tenant=tenant, id=sent.id) for sent in (call, doubt)]
    answers += [admin.get("/letters"), admin.get("/letter", letter=letters(admin)[0])]
    for answer in answers:
        assert "[redacted]" in answer.body and pin not in answer.body


def test_an_unknown_outcome_is_resolved_then_replayed(served, console, tenant):
    admin, call = console.person("admin"), unknown(served, tenant, "the real one")
    served.audit(served.send("book", {"value": "an impostor"}, tenant=tenant, id=call.id, request_id="other"))
    (letter,) = letters(admin, tenant=tenant)
    assert (
        "1 left out: 1 unresolved" in admin.follow(admin.post("/letters", {"action": "replay", "letter": letter})).text
    )
    history = admin.get("/call", tenant=tenant, id=call.id)
    above, _, below = history.text.partition("History")
    assert "the real one" in above and "an impostor" not in above and "an impostor" in below
    stale = link("/resolve", tenant=tenant, id=call.id, attempt=2)
    assert admin.post(stale, {"outcome": "not_applied"}).status == 409
    (resolve,) = admin.get("/letter", letter=letter).page.values("form", "action", "/resolve")
    assert admin.post(resolve, {"outcome": "not_applied"}).status == 303
    assert "No unknown outcome matches" in admin.get("/unknown", tenant=tenant).text
    assert "1 of 1 replayed" in admin.confirm(admin.post("/letters", {"action": "replay", "letter": letter})).text
    assert len(served.journal.wait("effect", call.id)) == 1
    assert actions(served, tenant) == [("resolve", admin.name), ("replay", admin.name)]


def test_an_old_letter_is_held_back_until_a_person_vouches_for_it(served, console, tenant):
    admin, fields = console.person("admin"), request("write", tenant=tenant, deadline="2020-01-01T00:00:00Z")
    added = headers(fields, f"{served.topic('calls')}/0/{int(fields['id'], 16)}", 1000, "outcome_unknown")
    served.send_raw(json.dumps(fields).encode(), topic="dead", headers=added)
    (letter,) = letters(admin, tenant=tenant)
    page, replay = admin.get("/letter", letter=letter), {"action": "replay", "letter": letter}
    assert "the ledger no longer knows" in page.text and "toolfleet calls" not in page.text
    assert admin.post(page.page.values("form", "action", "/resolve")[0], {"outcome": "not_applied"}).status == 303
    assert "its deadline has passed" in admin.follow(admin.post("/letters", replay)).text
    assert "lift_deadline" in admin.get("/letter", letter=letter).page.values("input", "name")
    assert "1 of 1 replayed" in admin.confirm(admin.post("/letters", replay | {"lift_deadline": "on"})).text
    assert len(served.journal.wait("effect", fields["id"])) == 1


def test_letters_are_filtered_paged_and_discarded(served, console, tenant):
    admin, ids = console.person("admin"), bury(served, 52, tenant)
    first = admin.get("/letters", tenant=tenant)
    (following,) = (href for href in first.page.values("a", "href", "/letters?") if "from=" in href)
    assert [id in first.text for id in ids] == [True] * 50 + [False] * 2
    assert [id in admin.send("GET", following).text for id in (ids[49], ids[50])] == [False, True]
    assert letters(admin, tenant=tenant, reason="outcome_unknown") == letters(admin, tenant=tenant, tool="pay") == []
    shown = letters(admin, tenant=tenant, since="1h")
    assert "50 of 50 discarded" in admin.confirm(admin.post("/letters", {"action": "discard", "letter": shown})).text
    assert len(letters(admin, tenant=tenant)) == 2 and letters(admin, id=ids[0], closed=1) == shown[:1]
    assert not served.journal.starts(ids[0])


def test_approvals_are_paged(served, console, tenant):
    admin = console.person("admin")
    calls = served.send_all([request("pay", {"to": "x", "cents": n}, tenant=tenant) for n in range(51)])
    for call in calls:
        served.reply(call, final=False)
    assert "1–50 of 51 Next" in admin.get("/approvals", tenant=tenant).text
    assert "51–51 of 51 ← Previous" in admin.get("/approvals", tenant=tenant, offset=50).text
    pages = [admin.api("/approvals", tenant=tenant, offset=offset, limit=30).json for offset in (0, 30)]
    assert [(len(page["items"]), page["total"]) for page in pages] == [(30, 51), (21, 51)]
    for asked in pages[0]["items"] + pages[1]["items"]:
        assert admin.api("/decisions", decision(asked, approve=False)).status == 200
    assert "Nothing waits" in admin.get("/approvals", tenant=tenant).text


def test_with_one_server_down_the_other_still_shows(served, tenant, tmp_path, closed_address):
    call = unknown(served, tenant, "its arguments")
    with running(tmp_path / "a", **served.settings | {"kafka": closed_address}) as console:
        viewer = console.person("viewer")
        overview, history = viewer.get("/").text, viewer.get("/call", tenant=tenant, id=call.id).text
        assert "cannot reach Kafka" in overview and "Workers 1" in overview
        assert "cannot reach Kafka" in history and "may or may not" in history
    with running(tmp_path / "b", **served.settings | {"redis": f"redis://{closed_address}"}) as console:
        history = console.person("viewer").get("/call", tenant=tenant, id=call.id).text
        assert "cannot reach Redis" in history and "its arguments" in history
