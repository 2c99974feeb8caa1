"""The figures of a run, as text."""

from collections import Counter
from dataclasses import dataclass

from tests.chaos import checks
from tests.chaos.traffic import KINDS

_HEADLINES = {
    "answered": "unanswered requests",
    "once": "repeated guarded effects",
    "consistent": "disagreeing replies",
}
_WAITING = ("stepped", "stepped_upsert", "pool_stepped", "handed_off")
_SHOWN = 5


@dataclass
class Report:
    seed: int
    evidence: checks.Evidence
    struck: list
    violations: dict
    seconds: float

    @property
    def passed(self):
        return not any(self.violations.values())

    @property
    def faults(self):
        return Counter(fault["fault"] for fault in self.struck)

    @property
    def guarded_in_flight(self):
        return self._guarded(checks.in_flight(self.evidence))

    @property
    def guarded_unknown(self):
        return self._guarded(checks.unknowns(self.evidence))

    def _guarded(self, calls):
        return {call for call in calls if KINDS[self.evidence.kinds[call]].guarded}

    def __str__(self):
        history, unknown, in_flight = self.evidence.history, self.guarded_unknown, self.guarded_in_flight
        settled = unknown & {r.name[:2] for r in history.replies if r.get("ok") or r.get("error") == "failed"}
        rows = {
            "calls": len(self.evidence.kinds),
            "  guarded": len(self._guarded(self.evidence.kinds)),
            "  with steps or a completion": sum(KINDS[kind].tool in _WAITING for kind in self.evidence.kinds.values()),
            "  through the gateway or MCP": sum(bool(KINDS[kind].route) for kind in self.evidence.kinds.values()),
            "requests, with duplicates": len(history.requests),
            "faults": len(self.struck),
            **{f"  {name}": count for name, count in self.faults.most_common()},
            "freezes that nobody planned": sum(not cutoff.planned for cutoff in self.evidence.cutoffs),
            **{label: len(self.violations[name]) for name, label in _HEADLINES.items()},
            "guarded calls in flight at the faults": len(in_flight),
            "guarded calls with an unknown outcome": len(unknown),
            "  not in flight at a fault": len(unknown - in_flight),
            "  settled later by their owner": len(settled),
            "idempotent calls with an unknown outcome": len(checks.unknowns(self.evidence)) - len(unknown),
            "replays whose content Redis had lost": sum(bool(reply.get("truncated")) for reply in history.replies),
            "other violations": sum(len(texts) for name, texts in self.violations.items() if name not in _HEADLINES),
        }
        lines = [f"{label:<42}{count:>9,}" for label, count in rows.items()]
        for name, texts in self.violations.items():
            if texts:
                lines += ["", f"{name}: {len(texts)} violations", *(f"  {text[:1500]}" for text in texts[:_SHOWN])]
        verdict = "PASSED" if self.passed else "FAILED"
        return "\n".join(
            [*lines, "", f"{verdict}: {len(self.violations)} checks, seed {self.seed}, {self.seconds:.0f} s"]
        )
