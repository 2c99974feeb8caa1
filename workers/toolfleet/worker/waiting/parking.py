"""Prepares a call to wait for a person: its place in its tenant's quota, and what the ledger keeps of it."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import orjson
import structlog

from toolfleet.ledger import approvals
from toolfleet.ledger.confirming import UntilConfirmed
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.limits import Permits
from toolfleet.settings import Settings
from toolfleet.tools.arguments.files import spelled_out
from toolfleet.tools.define.describing import describe
from toolfleet.tools.define.parameters import parameters_of
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.output import audit
from toolfleet.worker.scheduling import limits
from toolfleet.worker.scheduling.limiter import over_quota
from toolfleet.worker.scheduling.scheduler import Scheduler
from toolfleet.worker.values import Call
from toolfleet.worker.waiting.records import store_record, stored_deadline
from toolfleet_contracts import jsontext

log = structlog.get_logger()

_SHOWN = ("tenant", "id", "request_id", "session_id", "user_id", "user_request", "tool", "effect", "arguments")
_TOO_MANY = over_quota(60_000, "its quota of calls that wait for approval")


class Parking:
    def __init__(
        self,
        permits: Permits,
        scheduler: Scheduler,
        policy: PolicyFile,
        until_confirmed: UntilConfirmed,
        settings: Settings,
    ) -> None:
        self._permits = permits
        self._scheduler = scheduler
        self._policy = policy
        self._until_confirmed = until_confirmed
        self._settings = settings

    async def take_place(self, call: Call, key: str) -> Outcome | None:
        """Returns a refusal if the quota is full, since a place might not come free for a day. It waits for a rate."""
        tenant = call.delivery.request.tenant
        quota = self._policy.current.quota(tenant)
        if quota.rate:
            turn = self._scheduler.turn_under(call.delivery, limits.of_parking(tenant, quota))
            if refusal := await turn.take():
                return refusal
        if quota.waiting is None:
            return None
        enter = partial(self._permits.enter_waiting, tenant, key, quota.waiting, self._settings.approval_seconds)
        return None if await self._until_confirmed(enter) else _TOO_MANY

    async def pace_joining(self, call: Call) -> None:
        """Apply the tenant's rate to a request that joins a waiting call. It is never refused: the call may yet run."""
        tenant = call.delivery.request.tenant
        if (quota := self._policy.current.quota(tenant)).rate:
            rate = limits.of_parking(tenant, quota.model_copy(update={"over_limit": "wait"}))
            await self._scheduler.turn_under(call.delivery, rate).take()

    async def give_up_place(self, tenant: str, key: str) -> None:
        if self._policy.current.quota(tenant).waiting is not None:
            with suppress(LedgerError):  # then it lapses when the wait would have ended
                await self._permits.leave_waiting(tenant, key)

    def kept_of(self, call: Call, token: str) -> dict[str, Any]:
        settings, delivery = self._settings, call.delivery
        now, deadline, fields = datetime.now(UTC), delivery.request.deadline, audit.shown(call)
        window_ends = now + timedelta(seconds=settings.approval_seconds)
        ask = {"v": 1, "approval": token} | {name: fields[name] for name in _SHOWN}
        ask |= {
            "description": call.tool.description if call.tool else "",
            "parameters": _parameters(call),
            "tool_version": call.tool and describe(call.tool).version,
            "level": call.permission.needs,
            "reason": call.permission.reason,
            "asked_at": now,
            "expires_at": deadline if deadline and deadline < window_ends else window_ends,
        }
        return approvals.parking(
            store_record(delivery.record, delivery.sent_at),
            orjson.dumps(ask, option=orjson.OPT_UTC_Z).decode(),
            settings.approval_seconds,
            stored_deadline(deadline),
            announce=settings.webhook_url is not None,
        )


def _parameters(call: Call) -> orjson.Fragment | None:
    if call.tool is None or call.checked is None:
        return None
    checked, secrets = call.checked, call.redaction.secrets if call.redaction else None
    try:
        sent = spelled_out(checked.value, checked.bound) if call.tool.takes_files else checked.value
        return orjson.Fragment(jsontext.dumps(parameters_of(call.tool.input_schema, sent, secrets, checked.bound)))
    except Exception as error:  # the app's own objects are read here. The approver then gets the schema's defaults
        log.warning("the values that the tool will get cannot be listed", cause=type(error).__name__)
        return None
