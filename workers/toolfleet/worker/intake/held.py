"""How many held calls a worker keeps. The others wait in the overflow topic, or in the ledger. No I/O."""

from collections.abc import Mapping
from typing import Protocol

from toolfleet.worker.intake.admission import Admission

_CALLS = 1000
MOST_RESUMED = 250

Holder = tuple[str, str]
"""The tool and tenant of a hold. A hold on all tenants counts as one."""


class KnownHolds(Protocol):
    openings: int
    """How often a hold has ended."""

    @property
    def queues(self) -> Mapping[str, object]:
        """Empty while nothing is held."""

    def holder(self, tenant: str, tool: str) -> Holder | None: ...

    def lacks_probe(self, holder: Holder) -> bool: ...


class HeldRoom:
    """Shared among holds by the rules of `Admission`, so that a long pause of one tool leaves space for others."""

    def __init__(self, holds: KnownHolds, max_bytes: int) -> None:
        self.holds = holds
        self.admission = Admission(0, _CALLS, max_bytes // 2)
        self._resumed: dict[object, float] = {}
        self._cost_of_a_byte = MOST_RESUMED / (max_bytes / 4)

    def takes_resumed(self, name: object, holder: Holder, size: int) -> bool:
        """For a call that resumes from the ledger. Too many held ones would stop every other tool's from resuming."""
        if name not in self._resumed:
            if sum(self._resumed.values()) >= MOST_RESUMED and not self.holds.lacks_probe(holder):
                return False
            self._resumed[name] = max(size * self._cost_of_a_byte, 1)
        return True

    def release_resumed(self, name: object) -> None:
        self._resumed.pop(name, None)

    def takes(self, holder: Holder) -> bool:
        return self.admission.admits(self.admission.flow_for(*holder)) or self.holds.lacks_probe(holder)
