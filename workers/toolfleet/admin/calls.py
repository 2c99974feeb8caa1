"""Shows, cancels and resolves calls."""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from toolfleet.admin import audit, large_results
from toolfleet.admin.causes import cause_in
from toolfleet.admin.connections import Connections, NotFound, Refused
from toolfleet.admin.deadletters import DeadLetters, Report
from toolfleet.admin.endings import why_failed
from toolfleet.admin.selection import Selection
from toolfleet.admin.status import Fleet
from toolfleet.admin.times import moment, to_the_second
from toolfleet.broker.tail import Tail
from toolfleet.errors import SetupError, UsageError
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.health import heartbeat
from toolfleet.ledger.operators import Doubt, Entry, Operators
from toolfleet.settings import Settings
from toolfleet_contracts import Cancel, jsontext
from toolfleet_contracts.audit import AuditEntry
from toolfleet_contracts.identity import call_key

ENDED = ("done", "failed", "unknown")
"""The ledger's states in which a call neither runs nor waits."""
CONTESTED = "somebody has just said the opposite; look at the call again in a minute"
_WORDS = {
    "parked": "it waits for a person's approval",
    "running": "an attempt is running",
    "retrying": "an attempt has ended, and another is to come",
    "done": "it succeeded",
    "unknown": "it may or may not have taken effect",
}
_WHY_UNKNOWN = {
    "attempt": "an attempt ended without telling",
    "lapsed": "its worker went silent in mid-run",
    "forgotten": "it is older than the ledger remembers",
    "earlier": "an earlier attempt was cut off",
    "stopped": "it was stopped between two steps",
    "cancelled": "it was cancelled while it waited",
    "deadline": "its deadline passed while it waited",
    "overdue": "no completion came in time",
}


@dataclass(frozen=True, slots=True)
class CallState:
    tenant: str
    id: str
    entry: Entry
    now: int = 0

    @property
    def key(self) -> str:
        """What the tool had as `ctx.idempotency_key`."""
        return call_key(self.tenant, self.id)

    @property
    def has_ended(self) -> bool:
        return self.entry.state in ENDED

    @property
    def cause(self) -> str | None:
        return cause_in(self.entry.outcome or "", self.entry.why) if self.entry.state == "unknown" else None

    @property
    def words(self) -> str:
        entry = self.entry
        if entry.state == "running" and (entry.lease_ends or 0) < self.now:
            return "its worker went silent in mid-run; the next worker to get the request will take it from there"
        if entry.parked_until is not None and entry.parked_until <= self.now:
            return "it expired, since nobody approved it in time"
        if entry.waits_until is not None:
            until = to_the_second(moment(entry.waits_until))
            what = "a completion" if entry.waits_for_completion else "the next"
            return f"it has finished step {entry.steps}, and waits for {what} until {until}"
        if entry.state == "approved" and entry.decision:
            return f"{entry.decision.by} approved it, and it has yet to start"
        if entry.denied_by and entry.state == "failed":
            return f"{entry.denied_by} denied it; the same call under this id is not asked about again"
        if entry.by and entry.state in ("done", "failed"):
            return f"{entry.by} resolved it as {'applied' if entry.state == 'done' else 'not applied'}"
        if entry.state == "failed":
            return why_failed(entry)
        if entry.state == "unknown" and entry.why in _WHY_UNKNOWN:
            return f"{_WHY_UNKNOWN[entry.why]}, so {_WORDS['unknown']}"
        return _WORDS.get(entry.state, entry.state)

    def summary(self) -> dict[str, Any]:
        """As JSON values."""
        entry, decision = self.entry, self.entry.decision
        return {
            "tenant": self.tenant,
            "id": self.id,
            "key": self.key,
            "tool": entry.tool,
            "state": entry.state,
            "cause": self.cause,
            "meaning": self.words,
            "since": moment(entry.changed_at).isoformat(timespec="milliseconds"),
            "attempts": entry.attempts,
            "outcome": jsontext.loads(entry.outcome, jsontext.ANY_DEPTH) if entry.outcome else None,
            "approved_by": entry.approved_by,
            "denied_by": entry.denied_by,
            "decision_note": decision.note if decision else None,
            "resolved_by": entry.by,
            "note": entry.note,
        }


class Calls:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def show(self, tenant: str, id: str) -> CallState:
        check_names(tenant, id)
        ledger = await self._ledger()
        entry, now = await ledger.inspect(tenant, id)
        if entry is None:
            await ledger.require_repaired(tenant, id)
            raise _not_found(tenant, id)
        return CallState(tenant, id, entry, now)

    async def cancel(self, tenant: str, id: str, *, by: str, note: str | None = None) -> CallState | None:
        """Tell every worker to cancel a call. Returns its state just before, if the ledger has one."""
        check_names(tenant, id)
        audit.check_signature(by, note)
        before = None
        with suppress(SetupError, LedgerError, NotFound):  # reads run, and are cancelled, without Redis
            await self._start_ledger_if_new()
            before = await self.show(tenant, id)
        connections, tool = self._connections, before.entry.tool if before else ""
        await audit.write(connections, [audit.entry("cancel", by, tenant, id, tool, note=note)])
        message = Cancel(type="cancel", tenant=tenant, id=id).model_dump_json().encode()
        await connections.publish(connections.topics.control, [(tenant, message)])
        return before

    async def resolve(
        self,
        tenant: str,
        id: str,
        *,
        applied: bool,
        by: str,
        result: Any = None,
        note: str | None = None,
        attempt: int | None = None,
    ) -> CallState:
        """Say whether an unknown call took effect. `attempt` is the number of the attempt that the person looked into.

        `result` is the content that later requests get. Saying again what has been said changes nothing.
        """
        check_names(tenant, id)
        audit.check_signature(by, note)
        stored = await large_results.store_if_large(self._connections, tenant, id, result) if applied else None
        said = stored or outcome_of(applied, result, self._connections.settings)
        outcome = said.encode() if said else None
        ledger = await self._ledger()
        await ledger.require_repaired(tenant, id)  # before the audit entry, which a repair would obey
        entry, now = await ledger.inspect(tenant, id)
        if entry and entry.by and (entry.state, entry.outcome) == _resolved_as(outcome):
            return CallState(tenant, id, entry, now)
        forgotten = await self._forgotten(tenant, id) if entry is None or entry.state == "failed" else None
        if forgotten:
            token, seen, tool = "", 0, forgotten.letter.tool
        elif entry is None:
            raise _not_found(tenant, id)
        elif entry.state != "unknown":
            raise Refused(f"only an unknown outcome can be resolved: {CallState(tenant, id, entry, now).words}")
        else:
            token, seen, tool = entry.token, entry.attempts, entry.tool
        if attempt not in (None, seen):
            raise Refused(f"the call's latest attempt is {seen}, not {attempt}; look again at what that one did")

        doubt = Doubt(tenant, id, token, seen)
        ref = large_results.named_in(outcome) if stored and not await self._may_have_secrets(tool) else {}
        if forgotten:
            await audit.write(self._connections, [_resolving(doubt, tool, outcome, by, note, **ref)])
            rules = await DeadLetters(self._connections).rules()
            request = rules.decode(forgotten.letter.record.value)
            unchanged = await ledger.reinstate(request, rules.fingerprint(request), entry)
            verdict = (
                "recorded" if unchanged and await ledger.resolve(tenant, id, token, outcome, by, note) else "stale"
            )
        else:
            (verdict,) = await self.resolve_all([(doubt, tool)], outcome, by, note, **ref)
        if verdict == "wait":
            raise Refused(CONTESTED)
        call = await self.show(tenant, id)
        if verdict == "stale" and not (
            call.entry.by and (call.entry.state, call.entry.outcome) == _resolved_as(outcome)
        ):
            raise Refused(f"the call changed meanwhile, so it was not resolved: {call.words}")
        return call

    async def resolve_all(
        self, calls: Sequence[tuple[Doubt, str]], outcome: bytes | None, by: str, note: str | None, **audited: Any
    ) -> list[str]:
        """`calls` are attempts, each with its tool. Returns `recorded`, `wait` or `stale` for each.

        `audited` holds further fields for the audit entries.
        """
        ledger = await self._ledger()
        turns = await ledger.turns_to_resolve([doubt for doubt, _ in calls], applied=outcome is not None)
        going = [call for call, turn in zip(calls, turns, strict=True) if turn == "recorded"]
        entries = [_resolving(doubt, tool, outcome, by, note, **audited) for doubt, tool in going]
        await audit.write(self._connections, entries)
        recorded = iter(await ledger.resolve_all([doubt for doubt, _ in going], outcome, by, note))
        return [turn if turn != "recorded" or next(recorded) else "stale" for turn in turns]

    async def _may_have_secrets(self, tool: str) -> bool:
        """If so, its result's hash is kept out of the audit trail, where it would let a short secret be guessed."""
        versions = [live for live in await Fleet(self._connections).tools() if live.name == tool]
        return not versions or any(live.has_secrets for live in versions)

    async def _ledger(self) -> Operators:
        return Operators(await self._connections.store())

    async def _start_ledger_if_new(self) -> None:
        """In a new namespace, start the ledger before the first audit entry is written.

        If workers found audit entries beside an empty Redis, they would conclude that Redis had lost its data.
        """
        store = await self._connections.store()
        async with Tail(self._connections.settings, self._connections.topics.audit, "end") as trail:
            never_used = not any(trail.ends.values())
        if never_used:
            await heartbeat(store, first_ledger=True)

    async def _forgotten(self, tenant: str, id: str) -> Report | None:
        """The latest open letter that is held back because the ledger has forgotten this call."""
        found = None
        async with aclosing(DeadLetters(self._connections).scan(Selection(tenant=tenant, call=id))) as batches:
            async for reports in batches:
                found = next((report for report in reversed(reports) if report.plan.standing == "forgotten"), found)
        return found


def outcome_of(applied: bool, result: Any, settings: Settings) -> str | None:
    """What the ledger keeps of a resolve. None says "not applied"."""
    if not applied:
        if result is not None:
            raise UsageError("a call that was not applied has no result")
        return None
    body = jsontext.dumps({"ok": True, "content": result, "trust": "untrusted"})
    if len(body) > settings.max_reply_bytes:
        raise UsageError(f"the result is too large: a reply may have {settings.max_reply_bytes} bytes")
    try:
        jsontext.loads(body)  # as workers will
    except jsontext.JsonError as error:
        raise UsageError(f"the reply with this result {error}") from None
    return body.decode()


def _resolving(doubt: Doubt, tool: str, outcome: bytes | None, by: str, note: str | None, **more: Any) -> AuditEntry:
    said = {"applied": outcome is not None, "attempt": doubt.attempts, "token": doubt.token, "note": note}
    return audit.entry("resolve", by, doubt.tenant, doubt.id, tool, **said, **more)


def _resolved_as(outcome: bytes | None) -> tuple[str, str | None]:
    return ("done", outcome.decode()) if outcome else ("failed", None)


def check_names(tenant: str, id: str) -> None:
    audit.check_text("the tenant", tenant)
    audit.check_text("the call's id", id)


def _not_found(tenant: str, id: str) -> NotFound:
    return NotFound(
        f"the ledger has no call {id!r} of tenant {tenant!r}: "
        "it is a read, has not started, was refused, or ended longer ago than the ledger remembers"
    )
