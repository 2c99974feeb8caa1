"""Calls sent for MCP clients. Each is followed to its final reply, which may come after its client stopped waiting."""

import asyncio
import secrets
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import structlog

from toolfleet.client import NoReply
from toolfleet.client.connection import Connection
from toolfleet.client.replies import Update
from toolfleet.errors import SetupError
from toolfleet.integrations.relay import Relay
from toolfleet_contracts import CallStatus, Reply
from toolfleet_contracts.identity import derive_id, fingerprint

log = structlog.get_logger()

KEPT_FOR_EACH_CALLER = 256
_STATUS_SECONDS = 1
_WAITS: dict[str, dict[str, Any]] = {
    "pending_approval": {"error": "pending_approval"},
    "waiting": {"error": "in_progress", "waiting": True},
}
_FOLLOW_SECONDS = 31 * 86_400  # past the longest approval window; after it, a ticket fetches the call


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
    tool: str = ""
    """Empty for a call that is known only from its ticket."""
    arguments: dict[str, Any] = field(default_factory=dict)
    request_id: str = field(default_factory=lambda: secrets.token_hex(8))
    reply: Reply | None = None
    """The latest, which is `pending_approval` or `waiting` if it is not final."""
    update: Update | None = None
    """The latest."""
    updates: Relay = field(default_factory=Relay)
    not_found: bool = False
    """The fleet's latest status for it was `not_found`."""
    rejected: bool = False
    """Kafka refused the request, so it will never run."""
    collected: bool = False
    """A client has been told how it ended."""
    waiters: int = 0
    following: asyncio.Task[None] = field(init=False)

    @property
    def ended(self) -> bool:
        return self.rejected or (self.reply is not None and self.reply.final)

    @property
    def id(self) -> str:
        # Apart from other callers' ids, or a client could cancel a call that is not its own by naming it.
        return derive_id("mcp", self.caller.user_id or "", 0, self.key)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.tool, self.arguments, None, None)

    def note_update(self, update: Update) -> None:
        self.update = update
        self.updates.put(update)

    def note_sign_in(self, status: CallStatus) -> None:
        if self.reply and self.reply.waiting and self.reply.auth_url != (url := status.auth_url):
            said = {"auth_url": url, "detail": url and f"the user must sign in or connect an account: {url}"}
            self.reply = self.reply.model_copy(update=said)

    def note_status(self, status: CallStatus) -> None:
        self.not_found, self.reply = status.state == "not_found", status.reply
        if facts := _WAITS.get(status.state):
            names = {"id": self.id, "request_id": self.request_id, "tenant": self.caller.tenant}
            self.reply = Reply.model_validate(names | {"final": False, "ok": False} | facts)
            self.note_sign_in(status)
        if status.progress:
            # Without the output: a status repeats what earlier ones had.
            update = Update.model_validate(dict(status.progress) | {"id": self.id, "output": ""})
            if update != self.update:
                self.note_update(update)


class McpCalls:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._kept: defaultdict[Caller, dict[str, McpCall]] = defaultdict(dict)
        self._tasks: set[asyncio.Task[None]] = set()
        self._cancellations: set[asyncio.Task[None]] = set()

    def start(self, caller: Caller, key: str | None, tool: str, arguments: dict[str, Any], *, updates: bool) -> McpCall:
        call = McpCall(caller, key or secrets.token_hex(16), tool, arguments)
        # Asking again joins the request that is open: the ledger lets only so many wait for one approval.
        for kept in self._kept[caller].values():
            is_open = not kept.collected if kept.ended else not kept.following.done()
            if kept.key == key and is_open and kept.fingerprint == call.fingerprint:
                return kept
        call.following = _spawn(self._tasks, asyncio.create_task(self._follow(call, updates)))
        return call

    def keep(self, call: McpCall) -> None:
        """Go on following a call whose client was told that it is not finished."""
        kept = self._kept[call.caller]
        kept[call.request_id] = call
        if len(kept) > KEPT_FOR_EACH_CALLER:
            spare = next((old for old in kept.values() if old.collected), next(iter(kept.values())))
            kept.pop(spare.request_id).following.cancel()

    def find(self, caller: Caller, key: str, request_id: str) -> McpCall:
        """A ticket's call. If this process is not following its request, the fleet is asked for its status."""
        call = self._kept[caller].get(request_id)
        if call is None or call.key != key:
            self.keep(call := McpCall(caller, key, request_id=request_id))
        elif call.ended or not call.following.done():
            if call.reply and call.reply.waiting:
                _spawn(self._tasks, asyncio.create_task(self._ask_about_sign_in(call)))
            return call
        call.following = _spawn(self._tasks, asyncio.create_task(self._fetch(call)))
        return call

    def abandon(self, call: McpCall, *, cancel: bool) -> None:
        """Its client has stopped waiting. The call goes on in the fleet unless `cancel` is set."""
        if cancel and not call.following.done():
            _spawn(self._cancellations, asyncio.create_task(self._cancel(call)))
        if call.request_id not in self._kept[call.caller]:
            call.following.cancel()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, *self._cancellations, return_exceptions=True)

    async def _follow(self, call: McpCall, updates: bool) -> None:
        async def send(*, wait_for_approval: bool, return_waiting: bool) -> Reply:
            client = await self._connection.client()
            return await client.call(
                call.tool,
                call.arguments,
                id=call.id,
                request_id=call.request_id,
                tenant=call.caller.tenant,
                allow_writes=call.caller.allow_writes,
                user_id=call.caller.user_id,
                keep=True,  # any call may turn out to need a ticket
                on_update=call.note_update if updates else None,
                wait_for_approval=wait_for_approval,
                return_waiting=return_waiting,
                timeout=_FOLLOW_SECONDS,
            )

        try:
            with suppress(NoReply):
                # Each return only tells what the call waits for. It is the same request, so it cannot run twice.
                call.reply = await send(wait_for_approval=False, return_waiting=True)
                if call.reply.error == "pending_approval":
                    call.reply = await send(wait_for_approval=True, return_waiting=True)
                if not call.reply.final:
                    call.reply = await send(wait_for_approval=True, return_waiting=False)
        except SetupError as error:
            log.error("a call was not sent", tenant=call.caller.tenant, id=call.id, cause=str(error))
            call.rejected = call.reply is None

    async def _fetch(self, call: McpCall) -> None:
        """Ask for the status, which runs nothing, for as long as somebody waits."""
        while True:
            try:
                client = await self._connection.client()
                call.note_status(await client.status(call.id, tenant=call.caller.tenant, user_id=call.caller.user_id))
            except (NoReply, SetupError) as error:
                log.warning("cannot tell a call's status", tenant=call.caller.tenant, id=call.id, cause=str(error))
            if call.ended or not call.waiters:
                return
            await asyncio.sleep(_STATUS_SECONDS)

    async def _ask_about_sign_in(self, call: McpCall) -> None:
        """Its request now waits only for the final reply, and a later step may have come to need the user."""
        with suppress(NoReply, SetupError):
            client = await self._connection.client()
            call.note_sign_in(await client.status(call.id, tenant=call.caller.tenant, user_id=call.caller.user_id))

    async def _cancel(self, call: McpCall) -> None:
        try:
            client = await self._connection.client()
            await client.cancel(call.id, tenant=call.caller.tenant)
        except SetupError as error:
            log.error("a call was not cancelled", tenant=call.caller.tenant, id=call.id, cause=str(error))


def _spawn(tasks: set[asyncio.Task[None]], task: asyncio.Task[None]) -> asyncio.Task[None]:
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task
