"""Takes a call through a worker's steps with no servers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakKeyDictionary

from toolfleet.broker import Record
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.limits import Permits
from toolfleet.ledger.store import Store
from toolfleet.policy.rules import Step
from toolfleet.settings import Settings
from toolfleet.telemetry.logs import current_request, redact_with
from toolfleet.telemetry.metrics import Metrics
from toolfleet.tools import Toolbox
from toolfleet.tools.define.describing import describe
from toolfleet.tools.define.hooks import Lifespan
from toolfleet.tools.run.runner import Runner
from toolfleet.tools.secrets.redaction import Redaction
from toolfleet.worker.app.listing import visible
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.app.policy_function import load_function
from toolfleet.worker.call.attempts import Attempts
from toolfleet.worker.call.quarantine import Quarantine
from toolfleet.worker.call.screening import Screening
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output import messages
from toolfleet.worker.scheduling.limits import Limiter
from toolfleet.worker.scheduling.slots import Slots
from toolfleet.worker.waiting.parking import pending
from toolfleet_contracts import Reply, Request, ToolDescriptor, jsontext

_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


@asynccontextmanager
async def hooks_running(toolbox: Toolbox) -> AsyncIterator[None]:
    if toolbox.registry.open or not toolbox.registry.hook_functions():
        yield
        return
    # In turn, or the first call to end would close what the others still use.
    async with (
        _turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()),
        Lifespan().running(toolbox.registry.hooks),
    ):
        yield


async def perform(request: Request, toolbox: Toolbox, settings: Settings, *, approved: bool) -> Reply:
    """Screen and run a call. What needs the ledger is left out: the claim, fleet-wide limits and parking."""
    call, policy, function = _delivery(request), PolicyFile(settings.policy), load_function(settings)
    runner, slots, ledger = Runner(max_threads=settings.concurrency), Slots(1), Ledger(Store(settings))  # never opened
    limiter = Limiter(Permits(ledger.store), ledger.new_token, settings.lease_seconds)
    attempts = Attempts(runner, slots, limiter, Quarantine(ledger, settings.lease_seconds), settings, Metrics())
    screening = Screening(toolbox, runner, None, policy, settings.max_depth, function, settings.max_reply_bytes)
    earlier = current_request.set(request)
    try:
        if (secrets := toolbox.registry.secrets_of(request.tool)) is not None:
            call.redaction = Redaction(secrets, request.arguments, settings.max_depth)
            redact_with(request, call.redaction, everywhere=False)
        outcome = await screening.refusal(call)
        if outcome is None and call.needs and not approved:
            outcome = pending(call)
        if outcome is None and call.tool is not None:
            call.limits = ()
            await runner.warm([call.tool])
            outcome = await attempts.read(call)
    finally:
        await runner.close()
        current_request.reset(earlier)
    assert outcome is not None
    return Reply.model_validate(
        jsontext.loads(messages.reply(call, outcome, final=outcome.error != "pending_approval"))
    )


async def listing(request: Request, toolbox: Toolbox) -> list[ToolDescriptor]:
    tools = await visible(toolbox, _delivery(request).context(1), allow_writes=request.allow_writes)
    return [describe(tool).model_copy(deep=True) for tool in tools]


def _delivery(request: Request) -> Delivery:
    return Delivery(Record(topic="", partition=0, offset=0, timestamp=-1, key=None, value=b"", headers=()), request)


async def rehearse(request: Request, toolbox: Toolbox, policy: PolicyFile, settings: Settings) -> dict[str, Any]:
    """Screen a call, and say what would become of it. No handler runs."""
    call, runner = _delivery(request), Runner(max_threads=1)
    steps: list[Step] = []
    try:
        screening = Screening(toolbox, runner, None, policy, settings.max_depth, load_function(settings))
        refusal = await screening.refusal(call, steps)
    finally:
        await runner.close()
    return {
        "action": "block" if refusal else f"ask_{call.needs}" if call.needs else "allow",
        "error": refusal.error if refusal else None,
        "reason": refusal.detail if refusal else call.policy_reason,
        "steps": [
            {"source": s.source, "action": s.verdict and s.verdict.action, "result": s.result, "why": s.why}
            for s in steps
        ],
    }
