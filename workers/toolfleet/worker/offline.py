"""The worker's own `serve` with no servers: Kafka takes everything, no limit is in the way, and there is no ledger."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakKeyDictionary

from toolfleet.broker import Record
from toolfleet.ledger.store import Store
from toolfleet.policy.rules import Step
from toolfleet.settings import Settings
from toolfleet.store.objects import Objects
from toolfleet.tools import Toolbox, ToolError
from toolfleet.tools.define.describing import describe
from toolfleet.tools.define.hooks import Lifespan
from toolfleet.worker.app.listing import visible
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.call.claim import Claim
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.stand_ins import NoDeadLetters, NoKafka, NoLimits, NothingKept, NoWaiting, Unapproved, resolved
from toolfleet.worker.values import Call
from toolfleet.worker.waiting.completing import outcomes_of
from toolfleet.worker.wiring import CallParts
from toolfleet_contracts import Reply, Request, ToolDescriptor

_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


@asynccontextmanager
async def hooks_running(toolbox: Toolbox) -> AsyncIterator[None]:
    if toolbox.registry.open or not toolbox.registry.hooks():
        yield
        return
    # In turn, or the first call to end would close what the others still use.
    async with (
        _turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()),
        Lifespan().running(toolbox.registry.hooks),
    ):
        yield


async def perform(
    request: Request,
    toolbox: Toolbox,
    settings: Settings,
    objects: Objects,
    on_reply: Callable[[Reply], object],
    *,
    approved: bool,
    completion: dict[str, Any] | None = None,
    max_steps: int = 1,
) -> None:
    """`on_reply` is given each reply, final or not. `completion` holds a `result`, or an `error` and `applied`."""
    said = completion or {}
    try:
        outcomes = completion and outcomes_of(said.get("result"), said.get("error"), said.get("applied"), settings)
    except ToolError as error:
        raise ValueError(f"the completion was refused: {error.message}") from None

    def claim_for(call: Call) -> Claim:
        return Unapproved(call) if call.permission.needs and not approved else NoWaiting(call, outcomes, max_steps)

    async with _parts(toolbox, settings, PolicyFile(settings.policy), objects) as (parts, writer):
        writer.on_reply = on_reply
        await parts.runner.warm(toolbox.registry.candidates(request.tool))
        outbox = NoDeadLetters(writer, settings, parts.metrics, parts.others)
        handling = parts.handling(lambda _: resolved(False), claim_for, outbox)
        await asyncio.create_task(handling.handle(_delivery(request)))


async def listing(request: Request, toolbox: Toolbox) -> list[ToolDescriptor]:
    async with _parts(toolbox, Settings.model_construct(), PolicyFile(None)) as (parts, _):
        tools = await visible(toolbox, parts.screening.gates(_delivery(request)), allow_writes=request.allow_writes)
    return [describe(tool).model_copy(deep=True) for tool in tools]


async def explain(request: Request, toolbox: Toolbox, policy: PolicyFile, settings: Settings) -> dict[str, Any]:
    """Screen a call, and say what would become of it. No handler runs."""
    steps: list[Step] = []
    async with _parts(toolbox, settings, policy) as (parts, _):
        call = await asyncio.create_task(parts.screening.screen(_delivery(request), steps))
    refusal, needs, reason, _ = call.permission
    return {
        "action": "block" if refusal else f"ask_{needs}" if needs else "allow",
        "error": refusal.error if refusal else None,
        "reason": refusal.detail if refusal else reason,
        "steps": [
            {"source": s.source, "action": s.verdict and s.verdict.action, "result": s.result, "why": s.why}
            for s in steps
        ],
    }


@asynccontextmanager
async def _parts(
    toolbox: Toolbox, settings: Settings, policy: PolicyFile, objects: Objects | None = None
) -> AsyncIterator[tuple[CallParts, NoKafka]]:
    writer, store = NoKafka(settings), Store(settings)  # neither is opened
    store.up.set()
    settings = settings.model_copy(update={"tracing": False})
    parts = CallParts(toolbox, settings, policy, writer, NoLimits(store), NothingKept(store), objects)
    try:
        yield parts, writer
    finally:
        await parts.runner.close()


def _delivery(request: Request) -> Delivery:
    return Delivery(Record(topic="", partition=0, offset=0, timestamp=-1, key=None, value=b"", headers=()), request)
