"""Holds as the whole fleet sees them. No call reads them here: each worker keeps a copy."""

from contextlib import suppress
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from toolfleet.ledger.store import Store
from toolfleet_contracts.audit import AuditEntry

Reason = Literal["paused", "retry_after", "breaker"]
EVERYBODY = ""
_NEVER = 1e11
_RESUMED_SECONDS = 30 * 86_400
_KEPT_SECONDS = {"retry_after": 60, "breaker": 600}


class Hold(BaseModel):
    """One reason for a tool's calls to wait. Times are seconds since 1970. A new field needs a default."""

    model_config = ConfigDict(frozen=True)

    reason: Reason
    tool: str
    tenant: str = EVERYBODY
    version: int
    since: float
    until: float = 0
    """When a Retry-After ends, when a breaker may next probe, or when the hold was ended."""
    ended: bool = False
    probes: int = 0
    """How many of a breaker's trial calls have failed."""
    by: str = ""
    """The operator, or a token of the worker that probes."""
    note: str | None = None

    @classmethod
    def begun(cls, reason: Reason, tool: str, tenant: str, before: "Hold | None", now: float, **fields: Any) -> Self:
        """`before` is the last hold of this name. The new one gets a higher version, even if our clock is behind."""
        since = before.since if before and before.is_in_force(now) else now
        return cls(reason=reason, tool=tool, tenant=tenant, version=_after(before, now), since=since, **fields)

    def changed(self, now: float, **fields: Any) -> Self:
        return self.model_copy(update={"version": _after(self, now), **fields})

    @property
    def name(self) -> str:
        return name_of(self.reason, self.tool, self.tenant)

    @property
    def forget_at(self) -> float:
        """When the hold may be deleted. That also closes a breaker if no call has come to serve as its trial."""
        if self.reason == "paused":
            return self.until + _RESUMED_SECONDS if self.ended else _NEVER
        return self.until + _KEPT_SECONDS[self.reason]

    def is_in_force(self, now: float) -> bool:
        return not self.ended and now < (self.until if self.reason == "retry_after" else self.forget_at)


def name_of(reason: str, tool: str, tenant: str) -> str:
    return f"{reason} {tool} {tenant}"


def pause_of(entry: AuditEntry) -> Hold:
    """The hold that an operator's `pause` or `resume` entry stands for. The entry's time is the version."""
    at, by = entry.time.timestamp(), entry.operator or ""
    fields: dict[str, Any] = {"until": at, "ended": True} if entry.action == "resume" else {}
    return Hold.begun("paused", entry.tool, entry.tenant, None, at, by=by, note=entry.note, **fields)


def _after(before: Hold | None, now: float) -> int:
    return max(round(now * 1000), before.version + 1 if before else 0)


class StoredHolds:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._key = f"{store.shards[1]}marker"

    async def put(self, hold: Hold) -> Hold:
        """Returns what is stored under this name afterwards: the earlier hold, if its version is at least as high."""
        text = f"{hold.version} {hold.forget_at * 1000:.0f} {hold.model_dump_json()}"
        return _parse(hold.name.encode(), await self.store.apply(self._key, "put_hold", hold.name, text)) or hold

    async def read(self, since: int | None = None) -> tuple[int, list[Hold]]:
        """The `since` to give next time, and the holds: all of them, or those that have changed since `since`."""
        operation = ("all_holds",) if since is None else ("changed_holds", since)
        now, *found = await self.store.apply(self._key, *operation)
        return now, [hold for hold in map(_parse, found[::2], found[1::2]) if hold]


def _parse(name: bytes, text: bytes) -> Hold | None:
    with suppress(ValueError):
        return Hold.model_validate_json(text.split(b" ", 2)[-1])
    reason, _, rest = name.decode(errors="replace").partition(" ")
    if reason != "paused" or not text:
        return None
    # An unreadable pause may or may not have been resumed. It counts as paused until an operator resumes it.
    (tool, _, tenant), version = rest.partition(" "), text.partition(b" ")[0]
    number = int(version) if version.isdigit() else 0
    return Hold(reason="paused", tool=tool, tenant=tenant, version=number, since=number / 1000, note="unreadable")
