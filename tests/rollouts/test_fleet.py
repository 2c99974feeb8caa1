"""Two versions of one tool in a fleet."""

import json

from tests.support.fleet import request

APP = """
import os
from typing import Annotated

from pydantic import AfterValidator

from tests.support import journal
from toolfleet import Toolbox, ToolContext

tools = Toolbox(providers=())


def lucky(number):
    if number == 13:
        raise ValueError("is unlucky")
    return number


@tools.tool(effect="write", description="Book it.")
def book(ctx: ToolContext, seats: Annotated[int, AfterValidator(lucky)], {extra}):
    step = journal.begin(ctx, "book", "guarded")
    step("effect")
    step("end")
    return os.getpid()


@tools.tool(effect="external", description="Send it.")
def send(to: str, {extra}):
    return os.getpid()
"""


def write_apps(fleet):
    for name, extra in {"older": "note: str = ''", "newer": "window: bool = False"}.items():
        (fleet.folder / f"{name}.py").write_text(APP.format(extra=extra))
    (fleet.folder / "wider.py").write_text(APP.format(extra="note: str = '', window: bool = False"))


def test_a_call_is_served_by_the_version_that_accepts_it(fleet):
    write_apps(fleet)
    older, newer = fleet.start_worker("older:tools", wait=False), fleet.start_workers(1, "newer:tools")[0]
    older.wait_ready()
    fleet.wait_balanced()

    def book(arguments, at, count=1):
        calls = fleet.send_all([request("book", arguments) for _ in range(count)], partition=at.partitions[0])
        return {fleet.reply(call).get("content") or fleet.reply(call)["error"] for call in calls}

    def passed_on():
        return [worker.metric("toolfleet_rollout_forwards_total") for worker in (older, newer)]

    assert book({"seats": 1}, older) == {older.pid}
    assert book({"seats": 1, "neither": 1}, older) == {"invalid_arguments"}
    assert passed_on() == [0, 0]
    assert book({"seats": 1, "window": True}, older, 30) == {newer.pid}
    assert book('{"seats": "1", "note": "x"}', newer, 30) == {older.pid}
    assert book({"seats": 13}, older) == {"invalid_arguments"}  # both schemas allow it, and both validators refuse
    older.wait_metric("toolfleet_rollout_forwards_total", lambda count: count >= 31)
    assert passed_on() == [31, 30]
    assert len(fleet.journal.effects()) == 61

    parked = [fleet.send("send", {"to": "ann", "window": True}, partition=older.partitions[0]) for _ in range(3)]
    for call in parked:
        assert fleet.reply(call, final=False)["error"] == "pending_approval"
        assert fleet.cli("approvals", "approve", call.id, "--tenant", "acme").returncode == 0
    assert {fleet.reply(call).get("content") for call in parked} == {newer.pid}

    assert newer.stop() == 0
    assert fleet.reply(fleet.send("book", {"seats": 1, "window": True}))["error"] == "invalid_arguments"


def test_the_check_names_what_would_break_callers_and_waiting_calls(fleet):
    def check(app):
        done = fleet.cli("tools", "check", f"{app}:tools", "--against-fleet", "--json")
        return done.returncode, json.loads(done.stdout)["errors"]

    write_apps(fleet)
    code, [error] = check("older")
    assert code == 1 and "nothing to compare with" in error

    fleet.start_worker("older:tools")
    broken, fine = fleet.send("send", {"to": "ann", "note": "private"}), fleet.send("send", {"to": "ann"})
    for call in (broken, fine):
        assert fleet.reply(call, final=False)["error"] == "pending_approval"
    assert check("wider") == (0, [])
    assert check("newer") == (
        1,
        [
            "book: the argument /note no longer allows any value",
            "send: the argument /note no longer allows any value",
            f"send: 1 waiting call would be refused, such as {broken.id!r} of the tenant 'acme': "
            "its argument /note is no longer valid",
        ],
    )
    fleet.expect_unanswered(broken.id, fine.id)


def test_a_pool_with_no_worker_is_checked_by_what_it_last_published(fleet):
    write_apps(fleet)
    assert fleet.cli("topics", "create", "--pool", "travel", "--partitions", "1").returncode == 0
    assert fleet.start_worker("older:tools", pool="travel").stop() == 0
    done = fleet.cli("tools", "check", "newer:tools", "--against-fleet", "--pool", "travel")
    assert done.returncode == 1 and "error: book: the argument /note no longer allows any value" in done.stdout
