"""The overview and the pages behind it: the last hour, running calls, holds, pools and tools."""

import re

from tests.console.cases import actions
from tests.console.web import link
from tests.support.fleet import request
from tests.support.waiting import eventually


def showing(person, path, pattern, **query):
    """The page, once the workers' reports have reached it."""

    def page():
        answer = person.get(path, **query)
        assert answer.status == 200, answer.text
        return re.search(pattern, answer.text) and answer

    return eventually(page, f"{pattern} on {path}")


def test_the_charts_count_each_call_once_and_only_for_those_who_may_see_it(served, console, tenant):
    viewer, own, outsider = (console.person("viewer", *tenants) for tenants in ([], [tenant], [f"own-{tenant}"]))
    assert "No call has ended in the last hour" in own.get("/").text
    done, doubt = (served.send("write", one, tenant=tenant) for one in ({"seconds": 0.11}, {"fail": "backend"}))
    for call, arguments in ((done, {"seconds": 0.11}), (doubt, {"fail": "backend"}), (done, {"value": "a conflict"})):
        served.reply(call)
        served.reply(served.send("write", arguments, tenant=tenant, id=call.id, request_id=str(arguments)))
    for call in served.send_all([request("read", {"fail": "other"}, tenant=tenant) for _ in range(3)]):
        served.reply(call)
    served.reply(served.send("no_such_tool", tenant=tenant))

    page = showing(own, "/", "unknown_tool 1 ")
    assert "All tools 6 calls, 1 refused" in page.text and re.search(r"write 2 calls.*? 1 failed, 50.0%", page.text)
    assert re.search(r"read has been failing since \d\d:\d\d UTC", page.text) and "write has been" not in page.text
    assert "Unknown outcomes1" in page.text
    assert link("/search", tool="read", since="1h") in page.page.values("a", "href")
    bars = re.findall(r"<rect [^>]*><title>(\d+) call", own.get("/activity", tool="WRITE").body)
    assert sum(map(int, bars)) == 2
    assert "All tools 6 calls" in viewer.get("/activity", tenant=f"{tenant.upper()} ").text
    assert f"pid {served.workers[0].pid}" in viewer.get("/").text
    for path in ("/", "/activity"):
        assert "No call has ended in the last hour" in outsider.get(path).text
    assert "failing since" not in outsider.get("/").text and outsider.get("/activity", tenant=tenant).status == 403


def test_running_and_waiting_calls_show_their_progress_and_can_be_cancelled(served, console, tenant):
    admin, approver = console.person("admin", tenant), console.person("approver")
    outsider = console.person("admin", f"own-{tenant}")
    assert "No call is running or waiting" in admin.get("/running").text
    runs = served.send("send_email", {"gate": tenant, "pin": "correct-horse"}, tenant=tenant, session_id="s/1")
    waits = served.send("send_email", {"later": 600}, tenant=tenant)
    page = showing(admin, "/running", r"running for .*3 of 10 · mailing \[redacted\].*waits for its next step.*3 of 10")
    assert "correct-horse" not in page.body
    assert link("/session", tenant=tenant, session="s/1") in page.page.values("a", "href")
    assert "Running1and 1 waiting" in admin.get("/").text and "Running0and 0 waiting" in outsider.get("/").text
    only = admin.get("/running", state="waiting", tool="send email").text
    assert waits.id in only and runs.id not in only and "None matches" in admin.get("/running", q="nobody").text
    assert runs.id not in outsider.get("/running").text and not approver.get("/running").page.values(
        "a", "href", "/can"
    )
    cancel = link("/cancel", tenant=tenant, id=runs.id)
    assert [
        outsider.send("GET", cancel).status,
        outsider.post(cancel, {}).status,
        approver.post(cancel, {}).status,
    ] == [403] * 3

    for href in page.page.values("a", "href", "/cancel"):
        (form,) = admin.send("GET", href).page.values("form", "action", "/cancel")
        assert all("told to cancel" in admin.submit(form, {"once": "1"}).text for _ in range(2))
    assert served.reply(runs)["error"] == "outcome_unknown" and not served.reply(waits)["ok"]
    showing(admin, "/running", "No call is running or waiting")
    assert "not under way" in admin.send("GET", cancel).text
    assert actions(served, tenant) == [("cancel", admin.name)] * 2


def test_a_tenants_admin_pauses_and_resumes_only_that_tenant(served, console, tenant):
    admin, approver, outsider = (
        console.person("admin", tenant),
        console.person("approver"),
        console.person("admin", "x"),
    )
    form = {"tool": "write", "tenant": tenant, "note": "a migration"}
    refused = outsider.post("/pause", form), approver.post("/pause", form), admin.post("/pause", {"tool": "write"})
    assert [answer.status for answer in refused] == [403] * 3
    assert admin.post("/pause", form | {"tool": "wrtie"}).status == 404
    page = admin.submit("/pause", form)
    assert f"paused by {admin.name}" in page.text and "check its spelling" in page.text

    def is_held():  # a worker learns of a hold a moment later
        calls.append(served.send("write", tenant=tenant))
        return re.search(r"write\w+ .*? held for", admin.get("/running").text)

    calls = []
    eventually(is_held, "a call to be held")
    assert "1 hold(s) keep calls waiting" in admin.get("/").text and not served.journal.starts(calls[-1].id)
    assert '<a href="/holds" aria-current="page">Holds</a>' in outsider.get("/holds").body
    assert "No tool is held" in outsider.get("/holds").text and "Holds0" in outsider.get("/").text
    (resume,) = page.page.values("form", "action", "/resume")
    assert outsider.post(resume, {}).status == approver.post(resume, {}).status == 403
    assert f"Resumed write for {tenant}" in admin.submit(resume).text
    assert all(served.reply(call)["ok"] for call in calls)
    assert actions(served, tenant) == [("pause", admin.name), ("resume", admin.name)]


def test_a_pause_for_everybody_shows_only_to_tenants_that_use_the_tool(served, console, tenant):
    admin, user, outsider = (console.person("admin", *tenants) for tenants in ([], [tenant], [f"own-{tenant}"]))
    served.reply(served.send("write_retried", tenant=tenant))
    showing(user, "/", "All tools 1 call")
    page = admin.submit("/pause", {"tool": "write_retried", "note": "for another customer"})
    (resume,) = page.page.values("form", "action", "/resume")
    seen = user.get("/holds")
    assert "paused by an operator" in seen.text and "another customer" not in seen.text
    assert not seen.page.values("form", "action", "/resume") and user.post(resume, {}).status == 403
    assert "write_retried" not in outsider.get("/holds").body
    assert "Resumed write_retried for all tenants" in admin.submit(resume).text
    assert "Nothing held write_retried" in admin.submit(resume).text


def test_tools_are_found_by_words_and_read_as_a_table(served, console):
    viewer = console.person("viewer")
    for typed in ("send email", "SendEmail ", "newsletter mail"):
        assert "Tools 1 " in (page := viewer.get("/tools", name=typed).text) and "send_email" in page
    assert "None matches this filter" in viewer.get("/tools", name="fax").text
    table = viewer.get("/tools", name="close_account").text
    assert "account string required The customer's number. erase_backups boolean true Nothing can be" in table
    assert "<b>It cannot be called back.</b>" in viewer.get("/tools", name="PAY").text


def test_a_pool_and_its_tools_are_listed_also_while_it_has_no_worker(served, console):
    viewer = console.person("viewer")
    served.create_pool("search")
    worker = served.start_worker("tests.pools.apps:search", pool="search")
    showing(viewer, "/tools", "find read.*pool search · 1 worker", pool="search")
    assert served.reply(served.send("find"))["ok"]
    assert worker.stop() == 0
    page = showing(viewer, "/tools", "find read no worker")
    assert "close_account" in page.text
    showing(viewer, "/", "Pools 2 .*default 1 0 search 0 0")
