"""`toolfleet doctor` and `toolfleet status`."""

from typing import TYPE_CHECKING

import typer

from toolfleet.cli.common import KAFKA, LEDGER, AsJson, print_json, with_settings
from toolfleet.cli.listing import Listing, as_text
from toolfleet.cli.operating import operate
from toolfleet.settings import Settings

if TYPE_CHECKING:
    from toolfleet.admin import Connections


@with_settings(*KAFKA, *LEDGER, "max_request_bytes", "max_reply_bytes")
def doctor(as_json: AsJson = False, *, settings: Settings) -> None:
    """Check the servers, topics and workers, and give the fix for each finding. Exits 1 if any is an error."""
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
    """Show the workers, the backlog, and what awaits a person."""
    from toolfleet.admin.status import Fleet

    found = operate(settings, lambda connections: Fleet(connections).status())
    workers = [worker.model_dump(mode="json", exclude={"catalog"}) for worker in found.workers]
    if as_json:
        counts = ("backlog", "pending_approvals", "oldest_approval_seconds", "unresolved")
        return print_json({"workers": workers} | {name: getattr(found, name) for name in counts})
    waiting = f", the oldest for {found.oldest_approval_seconds / 60:.0f} min: see `toolfleet approvals list`"
    print(f"workers            {len(workers)}")
    print(f"backlog            {found.backlog if workers else 'unknown: no worker is counting'}")
    print(f"pending approvals  {found.pending_approvals}{waiting if found.pending_approvals else ''}")
    print(f"unknown outcomes   {found.unresolved}{': see `toolfleet calls list`' if found.unresolved else ''}")
    if puzzled := sum(worker.unreadable > 0 for worker in found.workers):
        print(f"warning            {puzzled} of the workers cannot read some ledger entries: see their logs")
    if workers:
        print()
    columns = ["host", "pid", "version", "state", "partitions", "running", "concurrency", "backlog"]
    rows = [
        w | {"state": "draining" if w["draining"] else "serving", "partitions": len(w["partitions"])} for w in workers
    ]
    return Listing(columns, as_json=False).add(rows)
