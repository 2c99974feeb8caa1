"""When a flow's records should make way for what lies behind them. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from toolfleet.worker.intake.admission import NO_FLOW, Admission, Flow
from toolfleet.worker.intake.buffer import PartitionBuffer

# How long a partition may keep its last record waiting. Moving a record costs about a fifth of serving a trivial one,
# which is nothing to a worker that waits on its tools, and slows everybody on one that is short of CPU.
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


class OverflowRules:
    def __init__(self, admission: Admission, concurrency: int, overflow_topic: str) -> None:
        self._admission = admission
        self._little = concurrency / 2
        self._overflow_topic = overflow_topic
        self._slow: set[PartitionBuffer] = set()
        self._busy = 0.0
        self._waits: dict[PartitionBuffer, tuple[float, float]] = {}
        self._laps: dict[PartitionBuffer, _Lap] = {}
        self._no_lap_until: dict[PartitionBuffer, tuple[float, int, int]] = {}
        self.flooding: set[Flow] = set()
        """All of these flows' new records are moved, so that every worker has an equal part of them."""

    def should_move(self, source: PartitionBuffer, flow: Flow, offset: int, admitted: bool) -> bool:
        if source.partition.topic != self._overflow_topic:
            if flow in self.flooding:
                return True
            if admitted or flow == NO_FLOW or source not in self._slow or not self._admission.holds_many(flow):
                return False
            self.flooding.add(flow)
            return True
        if (lap := self._laps.get(source)) is None or offset >= lap.end:
            return False
        if len(lap.flows) < 2:
            lap.flows.add(flow)
        if admitted or not self._admission.holds_many(flow):
            lap.served += admitted
            return False
        lap.moved += 1
        return True

    def review(
        self,
        backlogs: Iterable[tuple[PartitionBuffer, int, int]],
        now: float,
        seconds: float,
        busy: float,
        spare_slots: bool,
    ) -> None:
        """Judge the last `seconds`, given each source's end and how many records it got through in them."""
        self._busy = max(busy, (self._busy + busy) / 2)  # one pause for Kafka or Redis does not make a worker idle
        busy = self._busy
        patience = _PATIENCE_WHEN_BUSY_SECONDS if busy > _BUSY else _PATIENCE_SECONDS
        waits, self._waits = self._waits, {}
        laps, rests, self._laps, self._no_lap_until, self._slow = self._laps, self._no_lap_until, {}, {}, set()
        behind = False
        for source, end, taken in backlogs:
            head = source.buffer[0].offset if source.buffer else source.position
            slow = False
            if source.buffer:
                # Calls finish in batches, so one look may find none taken. Judge by the recent looks together.
                count, span = waits.get(source, (0, 0))
                count, span = self._waits[source] = count * _FADE + taken, span * _FADE + seconds
                settled = busy <= _BUSY or span >= _SETTLED_SECONDS
                slow = settled and (end - head) * span > count * patience
            if source.partition.topic != self._overflow_topic:
                behind = behind or bool(source.buffer)
                if slow:
                    self._slow.add(source)
            elif (lap := laps.get(source)) and head < lap.end:
                self._laps[source] = lap
            elif lap:
                # With one flow alone in it, another lap would find nobody until something new is added.
                nothing_new_below = lap.end + lap.moved if len(lap.flows) < 2 else 0
                fruitless = min(lap.fruitless + 1, _MOST_DOUBLINGS) if lap.moved > 20 * lap.served else 0
                rest = 1 + lap.moved * _REST_SECONDS_A_RECORD * 2**fruitless
                self._no_lap_until[source] = now + rest, nothing_new_below, fruitless
            else:
                time, known_end, fruitless = self._no_lap_until[source] = rests.get(source, (0, 0, 0))
                # Slots to spare beside a blocked partition: its first flow waits on a limit, and others may not.
                if slow and spare_slots and busy <= _BUSY and now >= time and end > known_end:
                    self._laps[source] = _Lap(end, fruitless)
        if not behind:
            self.flooding = {flow for flow in self.flooding if self._admission.holds(flow) > self._little}
