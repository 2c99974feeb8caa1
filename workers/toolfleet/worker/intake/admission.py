"""How many unfinished requests a worker takes on, and whose. No I/O."""

from collections import Counter
from dataclasses import dataclass

from toolfleet_contracts.words import Priority

Flow = tuple[str, str, Priority]
"""A tenant, a tool and a priority. So a tenant's reads get past its own writes, and its urgent calls past the rest."""

NO_FLOW: Flow = ("", "", "normal")
_FEW = 8
_FLOWS_A_TENANT = 16
_OTHER_TOOLS = "*"
_WAITING_CALL = 0.25


@dataclass(slots=True)
class Load:
    cost: float = 0
    calls: int = 0


class Admission:
    """Divides `max_calls` into three parts, so that one flow's flood cannot keep the other flows out.

    Any flow may fill the first part. The second is closed to the largest flows. The last is for flows with few calls.
    """

    def __init__(self, concurrency: int, max_calls: int, max_bytes: int) -> None:
        self.size = max_calls
        self._shared = 1.5 * concurrency + 500
        self._modest = self.size - 250
        self._cost_of_a_byte = self.size / max_bytes
        self._loads: dict[Flow, Load] = {}
        self._flows_of: Counter[str] = Counter()
        self._largest = 0.0
        self.used = 0.0

    @property
    def crowded(self) -> bool:
        return self.used >= self._shared

    def flow_for(self, tenant: str, tool: str, priority: Priority = "normal") -> Flow:
        """A tenant has at most 16 flows, or its flood over many tools would look like many small callers."""
        flow = tenant, tool, priority
        if flow in self._loads or self._flows_of[tenant] < _FLOWS_A_TENANT:
            return flow
        return tenant, _OTHER_TOOLS, priority

    def cost_of(self, size: int, *, only_waits: bool = False) -> float:
        """One measure bounds both the count and the bytes. A call that waits on another worker needs no slot here."""
        return (_WAITING_CALL if only_waits else 1) + size * self._cost_of_a_byte

    def admits(self, flow: Flow) -> bool:
        if self.used < self._shared:
            return True
        load = self._loads.get(flow)
        if load is None or load.cost < _FEW:
            return self.used < self.size
        return self.used < self._modest and load.cost < self._largest / 2

    def holds_many(self, flow: Flow) -> bool:
        return flow in self._loads and self._loads[flow].cost >= _FEW

    def holds(self, flow: Flow) -> float:
        return self._loads[flow].cost if flow in self._loads else 0

    def add(self, flow: Flow, cost: float) -> None:
        if (load := self._loads.get(flow)) is None:
            load = self._loads[flow] = Load()
            self._flows_of[flow[0]] += 1
        load.calls += 1
        load.cost += cost
        self.used += cost
        if load.cost > self._largest:
            self._largest = load.cost

    def remove(self, flow: Flow, cost: float) -> None:
        load = self._loads[flow]
        load.calls -= 1
        load.cost -= cost
        self.used -= cost
        if not load.calls:
            del self._loads[flow]
            self._flows_of[flow[0]] -= 1
            if not self._flows_of[flow[0]]:
                del self._flows_of[flow[0]]

    def recount(self) -> None:
        self.used = sum(load.cost for load in self._loads.values())
        self._largest = max((load.cost for load in self._loads.values()), default=0)
