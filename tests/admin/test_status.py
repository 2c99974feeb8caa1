import asyncio

from tests.support.waiting import eventually
from toolfleet.admin.connections import Connections
from toolfleet.admin.status import Fleet
from toolfleet.settings import Settings


def ask(fleet, question):
    async def run():
        async with Connections(Settings(**fleet.settings)) as connections:
            return await question(Fleet(connections))

    return asyncio.run(run())


def test_status_follows_the_workers_and_looking_founds_no_ledger(fleet):
    early = fleet.send("write")
    assert ask(fleet, Fleet.status).workers == []
    worker = fleet.start_worker(concurrency=7)
    assert fleet.reply(early)["ok"]
    assert fleet.reply(fleet.send("write", {"fail": "backend"}))["error"] == "outcome_unknown"
    waiting = fleet.send("wire")
    fleet.expect_unanswered(waiting.id)
    assert fleet.reply(waiting, final=False)["error"] == "pending_approval"

    eventually(lambda: ask(fleet, Fleet.status).workers[0].outcomes == {"ok": 1, "outcome_unknown": 1}, "a report")
    status = ask(fleet, Fleet.status)
    assert [(report.pid, report.concurrency) for report in status.workers] == [(worker.pid, 7)]
    assert (status.backlog, status.pending_approvals, status.unresolved) == (0, 1, 1)
    tools = {tool.name: tool for tool in ask(fleet, Fleet.tools)}
    assert (tools["wire"].effect, tools["wire"].workers, tools["upsert"].idempotent) == ("irreversible", 1, True)

    assert worker.stop() == 0
    assert ask(fleet, Fleet.status).workers == []
