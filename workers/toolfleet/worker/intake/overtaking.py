"""When a tenant's records in the overflow topic go to its back, to let that tenant's more urgent ones by. No I/O.

Nobody can see what lies deep in a partition. So whoever moves a record there announces its tenant and priority to the
fleet, and each partition's owner notes where the partition ended by then. Other tenants' records keep their places.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from toolfleet.broker.group import Commit
from toolfleet.worker.intake.admission import Flow
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet_contracts.words import ABOVE, Priority

Urgent = tuple[str, Priority]
"""A tenant, and the priority of records of its own that were moved."""

_REST_SECONDS_A_RECORD = 0.001


@dataclass(slots=True)
class _Pass:
    ends: dict[Urgent, int] = field(default_factory=dict)
    """Such records may lie below these offsets."""
    later: set[Urgent] = field(default_factory=set)
    """Announced since it began, and so left to the next pass."""
    moved: int = 0
    rested_at: float = 0
    committed: Commit | None = None
    """The partition's commit when it last moved a record."""

    def has_rested(self, source: PartitionBuffer, now: float) -> bool:
        return now >= self.rested_at and source.has_committed_since(self.committed)


class Overtaking:
    def __init__(self) -> None:
        self._passes: dict[PartitionBuffer, _Pass] = {}
        self._now = 0.0

    def gives_way(self, source: PartitionBuffer, flow: Flow, offset: int) -> bool:
        """For a record that the worker has no room for."""
        if (current := self._passes.get(source)) is None:
            return False
        tenant, _, priority = flow
        if not any(offset < current.ends.get((tenant, higher), 0) for higher in ABOVE[priority]):
            return False
        current.moved += 1
        current.rested_at = max(current.rested_at, self._now) + _REST_SECONDS_A_RECORD
        current.committed = source.committed
        return True

    def review(self, backlogs: Iterable[tuple[PartitionBuffer, int]], announced: Set[Urgent], now: float) -> None:
        """`backlogs` are the overflow partitions with their ends, and `announced` is of the last few seconds."""
        passes, self._passes, self._now = self._passes, {}, now
        for source, end in backlogs:
            head = source.buffer[0].offset if source.buffer else source.position
            if head >= end:
                continue
            current = passes.get(source) or _Pass()
            ends, later = {urgent: at for urgent, at in current.ends.items() if at > head}, current.later | announced
            if not current.moved or current.has_rested(source, now):
                current = _Pass(ends | dict.fromkeys(later, end))
            else:
                # The end that it began with may have been a second old. Its own copies are not to be passed again.
                current.ends = ends | {urgent: max(ends.get(urgent, 0), end - current.moved) for urgent in announced}
                current.later = later
            if current.ends or current.moved:
                self._passes[source] = current
