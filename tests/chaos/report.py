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
        return self._guarded(checks.in_flight(self.evidence.claims, self.evidence.cutoffs))

    @property
    def guarded_unknown(self):
        return self._guarded(checks.unknowns(self.evidence.history))

    def _guarded(self, calls):
        return {call for call in calls if KINDS[self.evidence.kinds[call]].guarded}

    def __str__(self):
        history, unknown = self.evidence.history, self.guarded_unknown
        settled = unknown & {r.name[:2] for r in history.replies if r.get("ok") or r.get("error") == "failed"}
        rows = {
            "calls": len(self.evidence.kinds),
            "  guarded": len(self._guarded(self.evidence.kinds)),
            "requests, with duplicates": len(history.requests),
            "faults": len(self.struck),
            **{f"  {name}": count for name, count in self.faults.most_common()},
            **{label: len(self.violations[name]) for name, label in _HEADLINES.items()},
            "guarded calls in flight at the faults": len(self.guarded_in_flight),
            "guarded calls with an unknown outcome": len(unknown),
            "  not in flight at a fault": len(unknown - self.guarded_in_flight),
            "  settled later by their owner": len(settled),
            "idempotent calls with an unknown outcome": len(checks.unknowns(history)) - len(unknown),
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
