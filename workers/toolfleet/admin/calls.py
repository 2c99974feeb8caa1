"""Shows, cancels and resolves calls."""

from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from toolfleet.admin import audit
from toolfleet.admin.connections import Connections, NotFound, Refused
from toolfleet.admin.deadletters import DeadLetters, Report
from toolfleet.admin.letter import moment
from toolfleet.admin.selection import Selection
from toolfleet.broker.tail import Tail
from toolfleet.errors import SetupError, UsageError
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.health import heartbeat
from toolfleet.ledger.operators import Entry, Operators
from toolfleet_contracts import Cancel, jsontext

_WORDS = {
    "parked": "it waits for a person's approval",
    "running": "an attempt is running",
    "retrying": "an attempt has ended, and another is to come",
    "done": "it succeeded",
    "failed": "it had no effect; a new request may run it again",
    "unknown": "it may or may not have taken effect",
}
_WHY_UNKNOWN = {
    "attempt": "an attempt ended without telling",
    "lapsed": "its worker went silent in mid-run",
    "forgotten": "it is older than the ledger remembers",
    "earlier": "an earlier attempt was cut off",
}


@dataclass(frozen=True, slots=True)
class CallState:
    tenant: str
    id: str
    entry: Entry
    now: int = 0

    @property
    def words(self) -> str:
        entry = self.entry
        if entry.state == "running" and (entry.lease_ends or 0) < self.now:
            return "its worker went silent in mid-run; the next worker to get the request will take it from there"
        if entry.parked_until is not None and entry.parked_until <= self.now:
            return "nobody approved it in time"
        if entry.state == "approved" and entry.decision:
            return f"{entry.decision.by} approved it, and it has yet to start"
        if entry.denied_by and entry.state == "failed":
            return f"{entry.denied_by} denied it; the same call under this id is not asked about again"
        if entry.by and entry.state in ("done", "failed"):
            return f"{entry.by} resolved it as {'applied' if entry.state == 'done' else 'not applied'}"
        if entry.state == "unknown" and entry.why in _WHY_UNKNOWN:
            return f"{_WHY_UNKNOWN[entry.why]}, so {_WORDS['unknown']}"
        return _WORDS.get(entry.state, entry.state)

    def summary(self) -> dict[str, Any]:
        """As JSON values."""
        entry, decision = self.entry, self.entry.decision
        return {
            "tenant": self.tenant,
            "id": self.id,
            "tool": entry.tool,
            "state": entry.state,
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
        entry, now = await (await self._ledger()).inspect(tenant, id)
        if entry is None:
            raise _not_found(tenant, id)
        return CallState(tenant, id, entry, now)

    async def unresolved(self, tenant: str | None = None) -> list[CallState]:
        """The calls whose outcome is unknown, oldest first."""
        entries = await (await self._ledger()).unknown(tenant)
        return [CallState(entry.tenant or "", entry.id or "", entry) for entry in entries]

    async def cancel(self, tenant: str, id: str, *, by: str, note: str | None = None) -> CallState | None:
        """Tell every worker to cancel a call. Returns its state just before, if the ledger has one."""
        check_names(tenant, id)
        audit.check_signature(by, note)
        before = None
        with suppress(SetupError, LedgerError, NotFound):  # reads run, and are cancelled, without Redis
            await self._found_ledger()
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
        outcome = self._outcome(applied, result)
        ledger = await self._ledger()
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

        said = audit.entry("resolve", by, tenant, id, tool, applied=applied, attempt=seen, note=note)
        await audit.write(self._connections, [said])
        unchanged = True
        if forgotten:
            rules = await DeadLetters(self._connections).rules()
            request = rules.decode(forgotten.letter.record.value)
            unchanged = await ledger.reinstate(request, rules.fingerprint(request), entry)
        if not (unchanged and await ledger.resolve(tenant, id, token, outcome, by, note)):
            raise Refused(f"the call changed meanwhile, so it was not resolved: {(await self.show(tenant, id)).words}")
        return await self.show(tenant, id)

    async def _ledger(self) -> Operators:
        return Operators(await self._connections.store())

    async def _found_ledger(self) -> None:
        """Workers take an empty Redis beside a used audit topic for a loss. So its first entry must find a ledger."""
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

    def _outcome(self, applied: bool, result: Any) -> bytes | None:
        if not applied:
            if result is not None:
                raise UsageError("a call that was not applied has no result")
            return None
        body = jsontext.dumps({"ok": True, "content": result, "trust": "untrusted"})
        if len(body) > (limit := self._connections.settings.max_reply_bytes):
            raise UsageError(f"the result is too large: a reply may have {limit} bytes")
        try:
            jsontext.loads(body)  # as workers will
        except jsontext.JsonError as error:
            raise UsageError(f"the reply with this result {error}") from None
        return body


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
