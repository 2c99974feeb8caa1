"""When a flow's records should move to the overflow topic, or to its back, so that others get by. No I/O."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace

from toolfleet.broker.group import Commit
from toolfleet.worker.intake.admission import NO_FLOW, Admission, Flow
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.overtaking import Overtaking, Urgent
from toolfleet_contracts.words import ABOVE

# How long a partition may keep its last record waiting. Moving a record costs about a fifth of serving a trivial one,
# which is nothing to a worker that waits on its tools, and slows everybody on one that is short of CPU.
# Low calls are moved even then, since their caller has said that others matter more.
_PATIENCE_SECONDS = 0.5
_PATIENCE_WHEN_BUSY_SECONDS = 10
_BUSY = 0.6
_FADE = 0.85
_SETTLED_SECONDS = 0.8
_REST_SECONDS_A_RECORD = 0.001
_MOST_DOUBLINGS = 6


@dataclass(slots=True)
class _Lap:
    """One pass over an overflow partition, in which records that cannot run yet go to its back."""

    end: int
    fruitless: int = 0
    """How many passes in a row before it moved nearly all that they met."""
    moved: int = 0
    served: int = 0
    flows: set[Flow] = field(default_factory=set)
    met_held: bool = False


@dataclass(frozen=True, slots=True)
class _Rest:
    """The time between two passes."""

    until: float = 0
    nothing_new_below: int = 0
    fruitless: int = 0
    committed: Commit | None = None
    """The partition's commit when the last pass ended."""
    shortest: float = 0
    """When it would end without the doublings."""

    def is_over(self, source: PartitionBuffer, end: int, now: float) -> bool:
        if now < self.until or end <= self.nothing_new_below:
            return False
        return not self.until or source.has_committed_since(self.committed)


class OverflowRules:
    def __init__(self, admission: Admission, concurrency: int, overflow_topic: str) -> None:
        self._admission = admission
        self._little = concurrency / 2
        self._overflow_topic = overflow_topic
        self._slow: set[PartitionBuffer] = set()
        self._slow_for_low: set[PartitionBuffer] = set()
        self._overtaking = Overtaking()
        self._busy = 0.0
        self._waits: dict[PartitionBuffer, tuple[float, float]] = {}
        self._laps: dict[PartitionBuffer, _Lap] = {}
        self._rests: dict[PartitionBuffer, _Rest] = {}
        self.flooding: set[Flow] = set()
        """All of these flows' new records are moved, so that every worker has an equal part of them."""
        self._above_floods: set[Urgent] = set()
        """These stay while they can be admitted, or they would wait behind their tenant's less urgent flood."""

    def should_move(self, source: PartitionBuffer, flow: Flow, offset: int, admitted: bool) -> bool:
        if source.partition.topic != self._overflow_topic:
            if flow in self.flooding:
                return not (admitted and (flow[0], flow[2]) in self._above_floods)
            slow = self._slow_for_low if flow[2] == "low" else self._slow
            if admitted or flow == NO_FLOW or source not in slow or not self._admission.holds_many(flow):
                return False
            self.flooding.add(flow)
            return True
        if self._should_move_in_lap(source, flow, offset, admitted):
            return True
        return not admitted and self._admission.holds_many(flow) and self._overtaking.gives_way(source, flow, offset)

    def _should_move_in_lap(self, source: PartitionBuffer, flow: Flow, offset: int, admitted: bool) -> bool:
        if (lap := self._laps.get(source)) is None or offset >= lap.end:
            return False
        if len(lap.flows) < 2:
            lap.flows.add(flow)
        if admitted or not self._admission.holds_many(flow):
            lap.served += admitted
            return False
        lap.moved += 1
        return True

    def should_move_held(self, source: PartitionBuffer, offset: int) -> bool:
        """For a record in the overflow topic whose tool is held, and for which the worker has no room."""
        if (lap := self._laps.get(source)) is None or offset >= lap.end:
            return False
        lap.moved, lap.met_held = lap.moved + 1, True
        return True

    def shorten_rests(self) -> None:
        """A hold has ended, and its calls may lie behind those of another."""
        self._rests = {source: replace(rest, until=rest.shortest) for source, rest in self._rests.items()}

    def review(
        self,
        backlogs: Sequence[tuple[PartitionBuffer, int, int]],
        now: float,
        seconds: float,
        busy: float,
        spare_slots: bool,
        announced: Set[Urgent] = frozenset(),
    ) -> None:
        """Judge the last `seconds`, given each source's end and how many records it got through in them."""
        self._busy = max(busy, (self._busy + busy) / 2)  # one pause for Kafka or Redis does not make a worker idle
        busy = self._busy
        patience = _PATIENCE_WHEN_BUSY_SECONDS if busy > _BUSY else _PATIENCE_SECONDS
        waits, self._waits = self._waits, {}
        laps, rests, self._laps, self._rests, self._slow = self._laps, self._rests, {}, {}, set()
        behind, self._slow_for_low = False, set()
        in_overflow = [(source, end) for source, end, _ in backlogs if source.partition.topic == self._overflow_topic]
        self._overtaking.review(in_overflow, announced, now)
        unhindered = sum(taken for source, _, taken in backlogs if not source.buffer)
        for source, end, taken in backlogs:
            head = source.buffer[0].offset if source.buffer else source.position
            slow = False
            if source.buffer:
                # Calls finish in batches, so one look may find none taken. Judge by the recent looks together.
                count, span = waits.get(source, (0, 0))
                count, span = self._waits[source] = count * _FADE + taken, span * _FADE + seconds
                settled = busy <= _BUSY or span >= _SETTLED_SECONDS
                slow = settled and (end - head) * span > count * patience
                if (end - head) * span > count * _PATIENCE_SECONDS:
                    self._slow_for_low.add(source)
            if source.partition.topic != self._overflow_topic:
                behind = behind or bool(source.buffer)
                if slow:
                    self._slow.add(source)
            elif (lap := laps.get(source)) and head < lap.end:
                self._laps[source] = lap
            elif lap:
                # With one flow alone in it, another lap would find nobody until something new is added.
                # But a held call may have expired by then, or been cancelled.
                nothing_new_below = lap.end + lap.moved if len(lap.flows) < 2 and not lap.met_held else 0
                fruitless = min(lap.fruitless + 1, _MOST_DOUBLINGS) if lap.moved > 20 * lap.served else 0
                shortest, until = (now + 1 + lap.moved * _REST_SECONDS_A_RECORD * 2**n for n in (0, fruitless))
                self._rests[source] = _Rest(until, nothing_new_below, fruitless, source.committed, shortest)
            else:
                rest = self._rests[source] = rests.get(source) or _Rest()
                # If the partition is stuck although slots are free, the calls at its head wait for a limit, and those
                # behind may not. A busy worker may just lack CPU, unless its other partitions advance much faster.
                is_blocked = slow and spare_slots and (busy <= _BUSY or unhindered > 2 * taken)
                if is_blocked and rest.is_over(source, end, now):
                    self._laps[source] = _Lap(end, rest.fruitless)
        if not behind:
            self.flooding = {flow for flow in self.flooding if self._admission.holds(flow) > self._little}
        self._above_floods = {(tenant, higher) for tenant, _, priority in self.flooding for higher in ABOVE[priority]}
