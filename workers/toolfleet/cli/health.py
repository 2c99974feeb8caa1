"""`toolfleet doctor` and `toolfleet status`."""

from typing import TYPE_CHECKING, Any

import typer

from toolfleet.cli.common import KAFKA, LEDGER, AsJson, print_json, with_settings
from toolfleet.cli.listing import Listing, as_text
from toolfleet.cli.operating import operate
from toolfleet.settings import Settings

if TYPE_CHECKING:
    from toolfleet.admin import Connections
    from toolfleet.admin.status import Status

_HOLDS_SHOWN = 20


@with_settings(*KAFKA, *LEDGER, "max_request_bytes", "max_reply_bytes", "store", "store_timeout_seconds")
def doctor(as_json: AsJson = False, *, settings: Settings) -> None:
    """Check the servers, topics and workers.

    It prints a fix for each problem, and exits 1 if any is an error.
    """
    from toolfleet.admin.doctor import examine

    async def run(connections: "Connections") -> bool:
        failed = False
        async for findings in examine(connections):
            for finding in findings:
                failed |= finding.level == "error"
                if as_json:
                    print_json(finding._asdict())
                    continue
                print(f"{finding.level:8} {finding.check:12} {as_text(finding.found)}", flush=True)
                if finding.fix:
                    print(f"{'':8} {'':12} fix: {as_text(finding.fix)}", flush=True)
        return failed

    raise typer.Exit(int(operate(settings, run)))


@with_settings(*KAFKA, *LEDGER)
def status(as_json: AsJson = False, *, settings: Settings) -> None:
    """Show the workers, the backlog and what needs attention.

    That includes pending approvals, unknown outcomes, held tools and running bulk actions.
    """
    from toolfleet.admin.bulk import running_actions
    from toolfleet.admin.status import Fleet

    async def run(connections: "Connections") -> None:
        found = await Fleet(connections).status()
        actions = [action.summary() for action in await running_actions(connections)]
        if as_json:
            print_json(_as_json(found) | {"bulk_actions": actions})
        else:
            _print_status(found, actions)

    operate(settings, run)


def _workers(found: "Status") -> list[dict[str, Any]]:
    return [worker.model_dump(mode="json", exclude={"catalog"}) for worker in found.workers]


def _as_json(found: "Status") -> dict[str, Any]:
    counts = ("backlog", "pending_approvals", "oldest_approval_seconds", "waiting", "unresolved", "redis_full")
    repair = found.repair and {
        "shards": len(found.repair.shards),
        "read": found.repair.read,
        "total": found.repair.total,
    }
    held = [
        hold.model_dump(include={"tool", "reason", "since", "note"})
        | {"tenant": hold.tenant or None, "calls": found.calls_held_by(hold)}
        | ({"by": hold.by} if hold.reason == "paused" else {"until": hold.until})
        for hold in found.holds
    ]
    pools = [pool._asdict() for pool in found.pools]
    lists = {"workers": _workers(found), "repair": repair, "holds": held, "pools": pools}
    return lists | {name: getattr(found, name) for name in counts}


def _print_status(found: "Status", actions: list[dict[str, Any]]) -> None:
    from toolfleet.admin import holds
    from toolfleet.admin.repair import describe

    workers = _workers(found)
    waiting = f", the oldest for {found.oldest_approval_seconds / 60:.0f} min: see `toolfleet approvals list`"
    print(f"workers            {len(workers)}")
    print(f"backlog            {found.backlog if workers else 'unknown: no worker is counting'}")
    print(f"pending approvals  {found.pending_approvals}{waiting if found.pending_approvals else ''}")
    print(f"waiting calls      {found.waiting}")
    print(f"unknown outcomes   {found.unresolved}{': see `toolfleet calls list`' if found.unresolved else ''}")
    for action in actions:
        print(as_text("bulk action        {verb} by {by}: {done} of {total} done".format(**action)))
    for pool in found.pools:
        advice = ": its calls wait until a worker starts" if pool.is_stuck else ""
        print(f"pool               {pool.name}: {pool.workers} worker(s), backlog {pool.backlog}{advice}")
    for hold in found.holds[:_HOLDS_SHOWN]:
        print(f"held               {as_text(holds.describe(hold))}; {found.calls_held_by(hold)} call(s) in workers")
    if found.holds[_HOLDS_SHOWN:]:
        print(f"held               {len(found.holds) - _HOLDS_SHOWN} more: see `toolfleet status --json`")
    if found.holds and found.ignoring_holds:
        print(f"warning            {found.ignoring_holds} of the workers are of an older release, and ignore holds")
    if found.redis_full:
        print("warning            Redis is full (at maxmemory), so effectful calls wait")
    if restored := sum(worker.offsets_restored for worker in found.workers):
        print(f"warning            Kafka had lost the offsets of {restored} partition(s), which resumed from a copy")
    if found.repair:
        print(f"ledger repair      {describe(found.repair)}; their effectful calls wait")
    if unable := sum(worker.unreadable > 0 for worker in found.workers):
        print(f"warning            {unable} of the workers cannot read some ledger entries: see their logs")
    if workers:
        print()
    columns = ["host", "pid", "version", "state", "partitions", "running", "concurrency", "backlog"]
    columns += ["pool"] if found.pools else []
    rows = [
        w | {"state": "draining" if w["draining"] else "serving", "partitions": len(w["partitions"])} for w in workers
    ]
    Listing(columns, as_json=False).add(rows)
