"""Progress and output, through a real worker."""

import asyncio
import json
import uuid

import pytest

from tests.support.waiting import eventually

WORKER = {"app": "tests.long_calls.app:tools"}
PIECES = [f"line {n}\n" for n in range(50)]


@pytest.mark.parametrize("tool", ["say", "say_plain", "say_isolated"])
def test_updates_come_while_a_call_runs_and_its_status_has_the_latest(served, tool):
    gate, output = uuid.uuid4().hex, ""
    with served.blocking_client() as client:
        handle = client.submit(tool, {"pieces": PIECES, "gate": gate}, allow_writes=True, user_id="ann")
        updates = handle.updates()
        while output != "".join(PIECES):
            output += (update := next(updates)).output
        assert (update.id, update.done, update.total, update.message) == (handle.id, 50, 50, "said line 49\n")
        eventually(lambda: (latest := handle.status().progress) and latest.output == output, "the latest update")
        assert client.status(handle.id).progress is None
        served.journal.open(gate)
        assert (list(updates), handle.result().content, handle.status().progress) == ([], "said", None)
    sent = served.replies((handle.tenant, handle.id, handle.request_id), update.seq, final=False)
    assert {(reply["error"], reply["trust"]) for reply in sent} == {("in_progress", "untrusted")}
    assert served.workers[0].metric("toolfleet_updates_total", tool=tool) == update.seq


def test_a_caller_that_does_not_ask_is_sent_none_and_the_status_keeps_secrets(served):
    gate, arguments = uuid.uuid4().hex, {"pieces": ["it is hunter22\n"], "password": "hunter22"}
    call = served.send("say", arguments | {"gate": gate})
    with served.blocking_client() as client:
        latest = eventually(lambda: client.status(call.id).progress, "an update")
    assert (latest.message, latest.output) == ("said it is [redacted]\n", "it is [redacted]\n")
    served.journal.open(gate)
    assert served.reply(call)["ok"]
    assert [reply["final"] for reply in served.history.replies_to(call.name)] == [True]


async def test_a_callback_that_fails_costs_no_reply(served):
    seen = []

    def on_update(update):
        seen.append(update.output)
        raise KeyError

    async with served.client() as client:
        assert (await client.call("say", {"pieces": PIECES}, allow_writes=True, on_update=on_update)).ok
        assert "".join(seen) == "".join(PIECES)
        with pytest.raises(TypeError, match="on_update must be a plain function"):
            await client.call("say", on_update=asyncio.Queue().put)


def test_the_command_shows_them_as_text(served):
    command = "call", "say", json.dumps({"pieces": ["\x1b[2Jone\n"]}), "--tenant", "acme", "--allow-writes"
    shown = served.cli(*command, "--progress")
    assert shown.stderr == "\\x1b[2Jone\n[####################] 1/1 said \\x1b[2Jone\\n\n"
    assert json.loads(shown.stdout)["content"] == "said"
    assert served.cli(*command).stderr == ""
