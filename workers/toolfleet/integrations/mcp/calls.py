"""Calls sent for MCP clients. Each is followed to its final reply, which may come after its client stopped waiting."""

import asyncio
import secrets
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog

from toolfleet.client import Client, NoReply
from toolfleet.errors import SetupError
from toolfleet_contracts import Reply
from toolfleet_contracts.identity import derive_id, fingerprint

log = structlog.get_logger()

KEPT_FOR_EACH_CALLER = 256
_FOLLOW_SECONDS = 31 * 86_400  # past the longest approval window


@dataclass(frozen=True, slots=True)
class Caller:
    """Who is calling, from the settings or the token. Nothing in an MCP message has a say in it."""

    tenant: str
    allow_writes: bool = False
    user_id: str | None = None


@dataclass(slots=True, eq=False)
class McpCall:
    caller: Caller
    key: str
    """The idempotency key as the MCP client knows it."""
    tool: str
    arguments: dict[str, Any]
    request_id: str = field(default_factory=lambda: secrets.token_hex(8))
    reply: Reply | None = None
    """The latest, which is `pending_approval` if it is not final."""
    rejected: bool = False
    """Kafka refused the request, so it will never run."""
    collected: bool = False
    following: asyncio.Task[None] = field(init=False)

    @property
    def id(self) -> str:
        # Apart from other callers' ids, or a client could cancel a call that is not its own by naming it.
        return derive_id("mcp", self.caller.user_id or "", 0, self.key)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.tool, self.arguments, None, None)


class McpCalls:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._kept: defaultdict[Caller, dict[str, McpCall]] = defaultdict(dict)
        self._tasks: set[asyncio.Task[None]] = set()
        self._cancellations: set[asyncio.Task[None]] = set()

    def start(self, caller: Caller, key: str | None, tool: str, arguments: dict[str, Any]) -> McpCall:
        call = McpCall(caller, key or secrets.token_hex(16), tool, arguments)
        # Asking again joins the request that is open: the ledger lets only so many wait for one approval.
        for kept in self._kept[caller].values():
            if kept.key == key and not kept.collected and kept.fingerprint == call.fingerprint:
                return kept
        call.following = _spawn(self._tasks, asyncio.create_task(self._follow(call)))
        return call

    def keep(self, call: McpCall) -> None:
        """Go on following a call whose client was told that it is not finished."""
        kept = self._kept[call.caller]
        kept[call.request_id] = call
        if len(kept) > KEPT_FOR_EACH_CALLER:
            spare = next((old for old in kept.values() if old.collected), next(iter(kept.values())))
            kept.pop(spare.request_id).following.cancel()

    def find(self, caller: Caller, ticket: str) -> McpCall | None:
        return self._kept[caller].get(ticket)

    def abandon(self, call: McpCall, *, cancel: bool) -> None:
        """Its client has stopped waiting. The call goes on in the fleet unless `cancel` is set."""
        if cancel and not call.following.done():
            _spawn(self._cancellations, asyncio.create_task(self._cancel(call)))
        if not self.find(call.caller, call.request_id):
            call.following.cancel()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, *self._cancellations, return_exceptions=True)

    async def _follow(self, call: McpCall) -> None:
        send = partial(
            self._client.call,
            call.tool,
            call.arguments,
            id=call.id,
            request_id=call.request_id,
            tenant=call.caller.tenant,
            allow_writes=call.caller.allow_writes,
            user_id=call.caller.user_id,
            timeout=_FOLLOW_SECONDS,
        )
        try:
            with suppress(NoReply):
                call.reply = await send()
                if not call.reply.final:
                    call.reply = await send(wait_for_approval=True)  # the same request, so it cannot run twice
        except SetupError as error:
            log.error("a call was not sent", tenant=call.caller.tenant, id=call.id, cause=str(error))
            call.rejected = call.reply is None

    async def _cancel(self, call: McpCall) -> None:
        try:
            await self._client.cancel(call.id, tenant=call.caller.tenant)
        except SetupError as error:
            log.error("a call was not cancelled", tenant=call.caller.tenant, id=call.id, cause=str(error))


def _spawn(tasks: set[asyncio.Task[None]], task: asyncio.Task[None]) -> asyncio.Task[None]:
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task
