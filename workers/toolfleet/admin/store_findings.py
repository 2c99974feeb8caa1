"""What `doctor` finds of the store."""

from collections.abc import Sequence
from contextlib import aclosing

from toolfleet.admin.findings import Finding
from toolfleet.ledger.roster import WorkerReport
from toolfleet.settings import Settings
from toolfleet.store.errors import StoreError
from toolfleet.store.objects import DAY, Objects, lifetime_days

_GRACE_DAYS = 7


async def of_store(settings: Settings, workers: Sequence[WorkerReport]) -> list[Finding]:
    """Nothing, for a fleet that has no store."""
    found, theirs = [], {worker.store for worker in workers}
    if len(theirs) > 1:
        names = ", ".join(sorted(store or "none" for store in theirs))
        fix = "give every worker of every pool the same --store, and upgrade those of an older release"
        found.append(Finding("error", "store", f"the workers' stores differ, so refs can fail: {names}", fix))
    elif theirs and theirs != {settings.store}:
        said = f"the workers have {theirs.pop() or 'no store'}, and this command has {settings.store or 'none'}"
        found.append(Finding("warning", "store", said, "give both the same --store"))
    if settings.store:
        found += await _probe(settings)
    return found


async def _probe(settings: Settings) -> list[Finding]:
    objects, days = Objects(settings), lifetime_days(settings)
    try:
        await objects.probe()
        async with aclosing(objects.older_than((days + _GRACE_DAYS) * DAY)) as pages:
            overdue = await anext(pages, None)
    except StoreError as error:
        cause = next(iter(getattr(error, "__notes__", ())), str(error))
        fix = "check its address, and that the credentials may put, get, list and delete"
        return [Finding("error", "store", f"{settings.store} does not work: {cause}", fix)]
    if overdue:
        fix = f"give the bucket a rule that removes objects after {days} days, or run `toolfleet store clean` daily"
        return [Finding("warning", "store", f"nothing removes the old objects of {settings.store}", fix)]
    return [Finding("ok", "store", f"{settings.store} keeps and returns objects")]
