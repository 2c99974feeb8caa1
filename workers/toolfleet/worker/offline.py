"""The worker's own `serve` with no servers: Kafka takes everything, no limit is in the way, and there is no ledger."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from toolfleet.broker import Headers, Record
from toolfleet.broker.writer import Ack, Writer
from toolfleet.ledger.calls import Response
from toolfleet.ledger.limits import InTheWay, Limits, Permits
from toolfleet.ledger.store import Store
from toolfleet.policy.rules import Step
from toolfleet.settings import Settings
from toolfleet.tools import Toolbox
from toolfleet.tools.define.describing import describe
from toolfleet.tools.define.hooks import Lifespan
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.app.listing import visible
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.call.claim import Claim
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.values import Call
from toolfleet.worker.wiring import CallParts
from toolfleet_contracts import Reply, Request, ToolDescriptor, jsontext

T = TypeVar("T")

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


async def perform(request: Request, toolbox: Toolbox, settings: Settings, *, approved: bool) -> Reply:
    def claim_for(call: Call) -> Claim:
        return _Unapproved(call) if call.permission.needs and not approved else Claim(call)

    async with _parts(toolbox, settings, PolicyFile(settings.policy)) as (parts, writer):
        await parts.runner.warm(toolbox.registry.candidates(request.tool))
        outbox = _NoDeadLetters(writer, settings, parts.metrics, toolbox)
        handling = parts.handling(lambda _: _now(False), claim_for, outbox)
        await asyncio.create_task(handling.handle(_delivery(request)))
    return Reply.model_validate(jsontext.loads(writer.reply))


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
    toolbox: Toolbox, settings: Settings, policy: PolicyFile
) -> AsyncIterator[tuple[CallParts, "_NoKafka"]]:
    writer, store = _NoKafka(settings), Store(settings)  # neither is opened
    store.up.set()
    parts = CallParts(toolbox, settings.model_copy(update={"tracing": False}), policy, writer, _NoLimits(store))
    try:
        yield parts, writer
    finally:
        await parts.runner.close()


def _delivery(request: Request) -> Delivery:
    return Delivery(Record(topic="", partition=0, offset=0, timestamp=-1, key=None, value=b"", headers=()), request)


def _now(result: T) -> asyncio.Future[T]:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    future.set_result(result)
    return future


class _NoKafka(Writer):
    reply = b""

    def partitions(self, topic: str) -> int:
        return 1

    def send(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        headers: Headers = (),
        timestamp: int | None = None,
    ) -> Ack:
        if topic.endswith(".replies"):
            self.reply = value or b""
        return _now(None)


class _NoDeadLetters(Outbox):
    async def dead_letter(self, *_: object, **__: object) -> None:
        pass


class _NoLimits(Permits):
    async def acquire(self, token: str, limits: Limits) -> InTheWay | None:
        return None

    def release(self, token: str, limits: Limits) -> None:
        pass


class _Unapproved(Claim):
    """Nobody is there to approve it."""

    @property
    def looks_first(self) -> bool:
        return True

    async def ask(self, refusal: Outcome | None) -> Response:
        return await super().ask(refusal) if refusal else Response("parked")
