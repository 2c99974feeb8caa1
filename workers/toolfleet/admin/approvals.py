"""Lists the calls that wait for a person, and takes that person's decision."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any, NamedTuple

from toolfleet.admin import audit
from toolfleet.admin.calls import Calls, CallState, check_names
from toolfleet.admin.connections import Connections, Refused
from toolfleet.admin.endings import error_of
from toolfleet.admin.matching import has_words, meant
from toolfleet.admin.status import Fleet
from toolfleet.admin.times import moment
from toolfleet.admin.trail import Trail
from toolfleet.errors import SetupError, UsageError
from toolfleet.ledger.approval_queue import ApprovalQueue, Parking, Queued
from toolfleet.ledger.approvals import LEVELS, Decision, Level
from toolfleet.tools.define.parameters import Parameter, from_descriptor
from toolfleet.tools.results.outcome import Outcome
from toolfleet_contracts import ToolDescriptor, jsontext
from toolfleet_contracts.audit import AuditEntry

_TRAIL_SECONDS = 3
SOURCE_NOTES = {
    "default": "default",
    "computed": "default, made anew when it runs",
    "converted": "changed by the tool's validators",
}
"""What an approver is told beside a value that is not as the caller sent it."""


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
    """The id of this request for approval. If the call fails and needs approval again, it gets a new one."""
    parameters: list[Parameter] | None = None
    """Every value that the tool will get. None if that is not known, as when the live versions of the tool differ."""
    tool_version: str | None = None
    """The version of the tool that `parameters` are for."""

    @property
    def values(self) -> dict[str, Any] | None:
        """The parameters by name, or else the arguments."""
        if self.parameters is None:
            return self.arguments
        return {one["name"]: one["value"] for one in self.parameters if one["source"] != "absent"}

    def summary(self) -> dict[str, Any]:
        """As JSON values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {name: values[name].isoformat(timespec="milliseconds") for name in ("asked_at", "expires_at")}


class Ending(NamedTuple):
    call: CallState
    error: str | None
    """If it has ended with no effect: the code of its reply."""
    cancellation: AuditEntry | None
    """The audit entry of the operator who cancelled it, if one is found."""


class Page(NamedTuple):
    items: list[Approval]
    total: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Wanted:
    """What a person has typed. `tenant` and `tool` may be parts of names."""

    tenant: str | None = None
    tool: str | None = None
    words: str | None = None
    """Each must be somewhere in the call: its names, its values, or the user's request."""
    level: Level | None = None
    """Only what a person of this level may approve."""

    def by_names(self, queue: list[Queued], beside: tuple[str, str] | None = None) -> list[Queued]:
        """`beside` is the tenant and tool of the call on screen. They count as known names.

        Otherwise the filter `acme` would start to match `acme-eu` once acme's last call was decided.
        """
        names = [(one.tenant, one.tool) for one in queue] + ([beside] if beside else [])
        tenants = meant(self.tenant or "", (tenant for tenant, _ in names))
        tools = meant(self.tool or "", (tool for _, tool in names))
        most = LEVELS[self.level or "admin"]
        return [one for one in queue if one.tenant in tenants and one.tool in tools and one.level <= most]

    def has_words(self, asked: Approval) -> bool:
        names = asked.tenant, asked.tool, asked.id, asked.user_id, asked.session_id, asked.user_request, asked.reason
        return has_words(self.words, *names, jsontext.dumps([asked.arguments, asked.values]).decode())


class Approvals:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def pending(
        self, tenants: Collection[str] | None = None, *, offset: int = 0, limit: int | None = None
    ) -> Page:
        """What can be decided now, oldest first. `tenants` of None means all; an empty collection means none."""
        if offset < 0 or (limit or 0) < 0:
            raise UsageError("the offset and the limit cannot be negative")
        queue = await self.queue(tenants)
        return Page(await self.read(queue[offset:][:limit]), len(queue))

    async def queue(self, tenants: Collection[str] | None = None) -> list[Queued]:
        """Like `pending`, but with each call's names only, which is quicker."""
        for tenant in tenants or ():
            audit.check_text("the tenant", tenant)
        return await (await self._ledger()).queue(tenants)

    async def matching(self, queue: list[Queued], wanted: Wanted) -> list[Queued]:
        queue = wanted.by_names(queue)
        if not (wanted.words or "").strip():
            return queue
        parkings = (await self._ledger()).parkings(queue)
        return [queued async for queued, parking in parkings if wanted.has_words(_approval(parking))]

    async def following(
        self, tenants: Collection[str] | None, wanted: Wanted, beside: tuple[str, str], after: Approval | None
    ) -> Approval | None:
        """The first match after `after`, or else the oldest. `beside` is as for `Wanted.by_names`."""
        queue = wanted.by_names(await self.queue(tenants), beside)
        if after:
            place = (await self._ledger()).place(after.tenant, after.id, round(after.asked_at.timestamp() * 1000))
            queue = [queued for queued in queue if queued.place > place]
        async with aclosing((await self._ledger()).parkings(queue)) as parkings:
            async for _, parking in parkings:
                if wanted.has_words(asked := _approval(parking)):
                    return asked
        return None

    async def read(self, queue: Sequence[Queued]) -> list[Approval]:
        return await self._for_live_tools([_approval(one) async for _, one in (await self._ledger()).parkings(queue)])

    async def show(self, tenant: str, id: str) -> Approval:
        check_names(tenant, id)
        if parking := await (await self._ledger()).parking(tenant, id):
            return (await self._for_live_tools([_approval(parking)]))[0]
        raise Refused(f"the call is not waiting for approval: {await self._words(tenant, id)}")

    async def ending(self, tenant: str, id: str) -> Ending:
        """What has become of a call that no longer waits."""
        call = await Calls(self._connections).show(tenant, id)
        entry, cancellation = call.entry, None
        error = "expired" if entry.parked_until and entry.parked_until <= call.now else None
        if entry.state == "failed":
            error, _ = error_of(entry)
        if error == "cancelled":
            with suppress(SetupError, TimeoutError):  # only Kafka knows who cancelled it; go on without
                async with asyncio.timeout(_TRAIL_SECONDS):
                    entries = await Trail(self._connections).history(tenant, id, moment(entry.changed_at - 3_600_000))
                cancellation = next((one for one in reversed(entries) if one.action == "cancel"), None)
        return Ending(call, error, cancellation)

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
        """Approve or deny, and return what was decided on. `approval` is the id that the person saw.

        `level` is the person's own. Anyone who may decide may deny, but only an admin approves what needs one.
        """
        audit.check_signature(by, note)
        if level not in ("user", "admin"):
            raise UsageError("the level must be user or admin")
        asked = await self.show(tenant, id)
        if approval not in (None, asked.approval):
            raise Refused("this is not the approval that you saw: the call has been asked about again, so look again")
        if approve and LEVELS[level] < LEVELS[asked.level]:
            raise Refused("this call needs an admin's approval")

        ledger, decider = await self._ledger(), secrets.token_urlsafe(12)
        # One decision at a time: a second person is refused before an audit entry is written in their name.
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

    async def _for_live_tools(self, approvals: list[Approval]) -> list[Approval]:
        """Fill in today's defaults: a deploy may have changed them since, and release 3087a57 stores none."""
        versions = defaultdict[str, list[ToolDescriptor]](list)
        for tool in await Fleet(self._connections).tools() if approvals else ():
            versions[tool.name].append(tool)
        return [_for_versions(asked, versions[asked.tool]) for asked in approvals]

    async def _record(self, action: str, by: str, asked: Approval, **said: str | None) -> None:
        about = {name: getattr(asked, name) for name in ("request_id", "session_id", "user_id", "effect")}
        entry = audit.entry(action, by, asked.tenant, asked.id, asked.tool, **about, **said)
        await audit.write(self._connections, [entry])

    async def _words(self, tenant: str, id: str) -> str:
        call = await Calls(self._connections).show(tenant, id)
        by = call.entry.approved_by
        return f"{by} approved it, and {call.words}" if by and call.entry.state != "approved" else call.words

    async def _ledger(self) -> ApprovalQueue:
        return ApprovalQueue(await self._connections.store())


def _approval(parking: Parking) -> Approval:
    ask = jsontext.loads(parking.ask, jsontext.ANY_DEPTH)
    if ask["v"] != 1:
        raise SetupError(f"a pending approval has version {ask['v']}; upgrade toolfleet")
    # The ledger's clock decides, and a request that joined may have a later deadline than the first.
    ask |= {"asked_at": moment(parking.since), "expires_at": moment(parking.ends)}
    return Approval(**{field.name: ask[field.name] for field in fields(Approval) if field.name in ask})


def _for_versions(asked: Approval, live: list[ToolDescriptor]) -> Approval:
    if not live or (asked.parameters is not None and any(tool.version == asked.tool_version for tool in live)):
        return asked
    sent = asked.arguments or {}
    first, *others = (from_descriptor(tool.input_schema, sent, has_secrets=tool.has_secrets) for tool in live)
    if any(other != first for other in others):
        return replace(asked, parameters=None, tool_version=None)
    return replace(asked, parameters=first, tool_version=live[0].version)
