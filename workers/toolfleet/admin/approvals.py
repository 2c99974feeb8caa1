"""Lists the calls that wait for a person, and takes that person's decision."""

import asyncio
import secrets
from collections.abc import Collection
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, NamedTuple

from toolfleet.admin import audit
from toolfleet.admin.calls import Calls, check_names
from toolfleet.admin.connections import Connections, Refused
from toolfleet.admin.letter import moment
from toolfleet.errors import SetupError, UsageError
from toolfleet.ledger.approvals import LEVELS, Decision, Level
from toolfleet.ledger.operators import Operators, Parking
from toolfleet.tools.results.outcome import Outcome
from toolfleet_contracts import jsontext

_LEVEL_NAMED = {number: name for name, number in LEVELS.items() if name}


@dataclass(frozen=True, slots=True)
class Approval:
    """A call that waits for a person. Its text comes from models and callers: show it as text."""

    tenant: str
    id: str
    tool: str
    effect: str
    description: str
    arguments: dict[str, Any] | None
    user_id: str | None
    session_id: str | None
    user_request: str | None
    request_id: str
    level: Level
    reason: str | None
    asked_at: datetime
    expires_at: datetime
    approval: str
    """Names this one asking. If the call fails and is asked about again, that has another."""

    def summary(self) -> dict[str, Any]:
        """As JSON values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {name: values[name].isoformat(timespec="milliseconds") for name in ("asked_at", "expires_at")}


class Page(NamedTuple):
    items: list[Approval]
    total: int


class Approvals:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def pending(
        self, tenants: Collection[str] | None = None, *, offset: int = 0, limit: int | None = None
    ) -> Page:
        """What can be decided now, oldest first. `tenants` of None means all; an empty collection means none."""
        if offset < 0 or (limit or 0) < 0:
            raise UsageError("the offset and the limit cannot be negative")
        for tenant in tenants or ():
            audit.check_text("the tenant", tenant)
        parkings, total = await (await self._ledger()).parkings(tenants, offset, limit)
        return Page(list(map(_approval, parkings)), total)

    async def show(self, tenant: str, id: str) -> Approval:
        check_names(tenant, id)
        if parking := await (await self._ledger()).parking(tenant, id):
            return _approval(parking)
        raise Refused(f"the call is not waiting for approval: {await self._words(tenant, id)}")

    async def decide(
        self,
        tenant: str,
        id: str,
        *,
        approve: bool,
        by: str,
        level: Level,
        note: str | None = None,
        approval: str | None = None,
    ) -> Approval:
        """Approve or deny, and return what was decided on. `approval` names the asking that the person saw.

        `level` is the person's own. Anyone who may decide may deny, but only an admin approves what needs one.
        """
        audit.check_signature(by, note)
        if level not in _LEVEL_NAMED.values():
            raise UsageError("the level must be user or admin")
        asked = await self.show(tenant, id)
        if approval not in (None, asked.approval):
            raise Refused("this is not the approval that you saw: the call has been asked about again, so look again")
        if approve and LEVELS[level] < LEVELS[asked.level]:
            raise Refused("this call needs an admin's approval")

        ledger, decider = await self._ledger(), secrets.token_urlsafe(12)
        # People take turns, so that one who comes second learns it before anything is written in their name.
        while (turn := await ledger.take_turn(tenant, id, asked.approval, decider)) == "wait":
            await asyncio.sleep(0.05)
        if turn == "recorded":
            await self._record("approve" if approve else "deny", by, asked, note=note)
            decision = Decision(LEVELS[level] if approve else 0, by, note)
            denial = Outcome.refusal("denied", f"an approver denied this call{f': {note}' if note else ''}")
            if await ledger.decide(tenant, id, asked.approval, decider, decision, denial.body):
                return asked
            await self._record("withdraw", by, asked, summary=f"the decision of {by} came too late, and is void")
        raise Refused(f"the call changed meanwhile, so your decision does not count: {await self._words(tenant, id)}")

    async def _record(self, action: str, by: str, asked: Approval, **said: str | None) -> None:
        about = {name: getattr(asked, name) for name in ("request_id", "session_id", "user_id", "effect")}
        entry = audit.entry(action, by, asked.tenant, asked.id, asked.tool, **about, **said)
        await audit.write(self._connections, [entry])

    async def _words(self, tenant: str, id: str) -> str:
        call = await Calls(self._connections).show(tenant, id)
        by = call.entry.approved_by
        return f"{by} approved it, and {call.words}" if by and call.entry.state != "approved" else call.words

    async def _ledger(self) -> Operators:
        return Operators(await self._connections.store())


def _approval(parking: Parking) -> Approval:
    ask = jsontext.loads(parking.ask, jsontext.ANY_DEPTH)
    if ask["v"] != 1:
        raise SetupError(f"a pending approval has version {ask['v']}; upgrade toolfleet")
    # The ledger's clock decides, and a request that joined may have a later deadline than the first.
    ask |= {"asked_at": moment(parking.since), "expires_at": moment(parking.ends)}
    return Approval(**{field.name: ask[field.name] for field in fields(Approval)})
