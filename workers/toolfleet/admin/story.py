"""One call, as its audit entries and the ledger tell it. No I/O."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from toolfleet.admin.calls import CallState
from toolfleet.admin.entries import describe
from toolfleet_contracts.audit import AuditEntry
from toolfleet_contracts.identity import call_key

_NOW = {"parked": "pending_approval", "done": "success"}


@dataclass(slots=True)
class Story:
    tenant: str
    id: str
    entries: list[AuditEntry] = field(default_factory=list)
    """Oldest first. They may be only some of the call's."""
    state: CallState | None = None

    def add(self, entry: AuditEntry) -> None:
        if entry not in self.entries:  # Kafka may hold it twice
            self.entries.insert(0, entry)
            self.entries.sort(key=lambda one: one.time)

    @property
    def key(self) -> str:
        return call_key(self.tenant, self.id)

    @property
    def began(self) -> datetime:
        return self.entries[0].time

    @property
    def request(self) -> AuditEntry | None:
        """The entry of the latest request. One that reused the id for another call is skipped, as it would mislead."""
        conflicts = []
        for entry in reversed(self.entries):
            asked = entry.tool, entry.arguments, entry.raw
            if entry.error == "conflict":
                conflicts.append(asked)
            elif entry.action in (None, "wait") and (entry.status != "not_run" or asked not in conflicts):
                return entry
        return None

    @property
    def asked(self) -> AuditEntry:
        return self.request or self.entries[-1]

    @property
    def ending(self) -> AuditEntry | None:
        """The latest outcome. It prefers one that is not a conflict (another call's) or a replay (less detailed)."""
        outcomes = [entry for entry in self.entries if entry.phase == "outcome"]
        own = [entry for entry in outcomes if entry.error != "conflict"] or outcomes
        alike = [entry for entry in own if (entry.status, entry.error) == (own[-1].status, own[-1].error)]
        return next((entry for entry in reversed(alike) if not entry.replayed), own[-1]) if own else None

    @property
    def exception(self) -> str | None:
        return next((entry.exception for entry in reversed(self.entries) if entry.exception), None)

    @property
    def steps(self) -> int:
        """How many steps finished before the last one."""
        return max((entry.step or 0 for entry in self.entries), default=0)

    @property
    def events(self) -> list[AuditEntry]:
        """Its steps, its answers and what operators did. Empty if there is no more to tell than its one outcome."""
        told = [entry for entry in self.entries if entry.phase == "outcome" or entry.action not in (None, "release")]
        return told if told[1:] or any(entry.action for entry in told) else []

    @property
    def replays(self) -> int:
        return len({entry.request_id for entry in self.entries if entry.request_id.startswith("replay-")})

    @property
    def status(self) -> tuple[str, str]:
        """Its outcome or state, as a word and a line. If the ledger and the trail differ, the later one wins."""
        ending, state = self.ending, self.state
        said = [entry for entry in self.entries if entry.action == "resolve"]
        if state and (state.entry.by or not ending or not _agree(state.entry.state, ending)):
            word = state.entry.state
            return "not_applied" if word == "failed" and state.entry.by else _NOW.get(word, word), state.words
        if ending and ending.status == "unknown" and said and not state and said[-1].time > ending.time:
            return "success" if said[-1].applied else "not_applied", describe(said[-1])
        if ending:
            return ending.error or ending.status, ending.summary or ""
        return "proposed", "no outcome was found"

    def summary(self) -> dict[str, Any]:
        """As JSON values."""
        asked, ending, (outcome, words) = self.asked, self.ending, self.status
        return {
            "time": self.began.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "tenant": self.tenant,
            "id": self.id,
            "key": self.key,
            "tool": asked.tool,
            "session_id": asked.session_id,
            "user_id": asked.user_id,
            "user_request": asked.user_request,
            "arguments": asked.arguments,
            "outcome": outcome,
            "summary": words,
            "exception": self.exception,
            "duration_ms": ending and ending.duration_ms,
            "state": self.state and self.state.entry.state,
        }

    def timeline(self) -> dict[str, Any]:
        events = [{"time": entry.time.isoformat(), "what": describe(entry)} for entry in self.events]
        return self.summary() | {"steps": self.steps, "replays": self.replays, "events": events}


def _agree(state: str, ending: AuditEntry) -> bool:
    return ending.status in {"done": ("success",), "unknown": ("unknown",), "failed": ("failure", "not_run")}.get(
        state, ()
    )
