"""Limits that hold across the fleet."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Mapping
from contextvars import Context
from typing import Any, Literal, NamedTuple

from toolfleet.ledger.store import Store
from toolfleet_contracts.identity import digest


class Limit(NamedTuple):
    name: str
    """A digest: no caller's text is ever part of a key."""
    kind: Literal["rate", "count"]
    size: float
    waits: bool
    """Whether a call that is over the limit waits. If not, it is refused."""
    queue: str = ""
    """One tenant's or tool's limits share a queue. With a queue each, waiting calls would keep moving between them."""


Limits = tuple[Limit, ...]
InTheWay = tuple[Limit, float]
"""A limit that is used up, and the seconds after which to ask again."""

_TOKENS_AT_ONCE = 1000  # Lua unpacks a few thousand values at most


class _Request(NamedTuple):
    tokens: list[str]
    answer: asyncio.Future[Any]


class Permits:
    """The calls of a tick that have the same limits share one operation."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._key = f"{store.shards[0]}marker"
        self._worker = secrets.token_urlsafe(6)
        self._wanted: dict[Limits, _Request] = {}
        self._released: defaultdict[Limits, list[str]] = defaultdict(list)

    async def acquire(self, token: str, limits: Limits) -> InTheWay | None:
        """Take every limit or none."""
        if (request := self._wanted.get(limits)) is None or len(request.tokens) >= _TOKENS_AT_ONCE:
            if request:
                self._send()
            self._send_soon()
            request = self._wanted[limits] = _Request([], self.store.loop.create_future())
        place = len(request.tokens)
        request.tokens.append(token)
        granted, *refusal = await request.answer
        return None if place < granted else (limits[refusal[0] - 1], refusal[1] / 1000)

    def release(self, token: str, limits: Limits) -> None:
        """A place that is neither released nor renewed lapses with the lease."""
        self._send_soon()
        self._released[limits].append(token)

    def renew(self, held: Mapping[str, Limits]) -> None:
        tokens = defaultdict(list)
        for token, limits in held.items():
            tokens[limits].append(token)
        self._hold(tokens, keep=True)

    async def enter_waiting(self, tenant: str, call: str, size: int, seconds: float) -> bool:
        """Count a call among its tenant's waiting ones, unless there are `size` others."""
        return bool(await self.store.apply(self._waiting_key(tenant), "enter_waiting", call, size, int(seconds * 1000)))

    async def leave_waiting(self, tenant: str, call: str) -> None:
        await self.store.apply(self._waiting_key(tenant), "leave_waiting", call)

    def _waiting_key(self, tenant: str) -> str:
        return self.store.key("waiting", digest(tenant))

    def _send_soon(self) -> None:
        if not self._wanted and not self._released:
            self.store.loop.call_soon(self._send, context=Context())

    def _send(self) -> None:
        released, self._released = self._released, defaultdict(list)
        wanted, self._wanted = self._wanted, {}
        self._hold(released, keep=False)  # first, since the calls that ask may be waiting for these places
        for limits, (tokens, answer) in wanted.items():
            batch, place = self.store.queue(self._key, ("acquire", tokens, self._worker, [x[:4] for x in limits]))
            batch.futures[place] = answer

    def _hold(self, tokens: Mapping[Limits, list[str]], *, keep: bool) -> None:
        for limits, holders in tokens.items():
            for limit in limits:
                for part in _in_parts(holders) if limit.kind == "count" else ():
                    sent = self.store.apply(self._key, "hold", limit.name, part, keep)
                    sent.add_done_callback(lambda done: done.cancelled() or done.exception())


def _in_parts(tokens: list[str]) -> list[list[str]]:
    return [tokens[start : start + _TOKENS_AT_ONCE] for start in range(0, len(tokens), _TOKENS_AT_ONCE)]
