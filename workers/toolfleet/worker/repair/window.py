"""How far back a repair reads. No I/O."""

from typing import NamedTuple

from toolfleet.ledger.repairs import Job
from toolfleet.settings import Settings
from toolfleet.worker.repair.trail import PROPOSAL_SECONDS

_MARGIN_MS = (PROPOSAL_SECONDS + 5) * 1000
_CALLERS_CLOCK_MS = 3_600_000  # as far ahead as Kafka lets a record's timestamp be, by default


class Window(NamedTuple):
    start: int
    whole_since: int
    """The ledger will know of every request that was sent from this time on."""
    everything: bool
    """The repair reads the whole retention, since what Redis kept is of no use or has expired."""


def window_of(job: Job, settings: Settings) -> Window:
    remembered = job.now - int(max(settings.retention_seconds, settings.approval_seconds) * 1000)
    if job.since < remembered:
        return Window(max(remembered - _CALLERS_CLOCK_MS, 0), max(remembered, 0), everything=True)
    # Workers that name no token propose a call once, however long before they claim it.
    return Window(max(remembered, 0) if job.beside_older_workers else job.since - _MARGIN_MS, 0, everything=False)
