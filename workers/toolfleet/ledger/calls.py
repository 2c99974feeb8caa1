"""What a worker asks of the ledger. The rules themselves are in lua/, and nowhere else."""

import asyncio
import itertools
import secrets
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from toolfleet.ledger.store import Store
from toolfleet.tools.results.outcome import Outcome
from toolfleet_contracts import Request
from toolfleet_contracts.identity import call_key, digest

Kind = Literal[
    "run", "free", "recorded", "answer", "conflict", "unknown", "wait", "stale", "large",
    "to_park", "to_join", "parked", "crowded",
]  # fmt: skip


class Response(NamedTuple):
    """What the ledger tells a delivery.

    run: start attempt number `attempt`. free: you only looked, and a claim would have said that.
    recorded: send the outcome that you gave. answer: send `body`. conflict, unknown: say so.
    wait: another delivery is running it. stale: claim again to learn where you stand.
    large: the answer has `body` bytes, so make room, and claim again with `has_room`.
    to_park, to_join: claim again with `parking`, which starts a wait for approval or joins one.
    parked: the ledger now owes this request its reply. crowded: too many requests wait on this approval already.
    """

    kind: Kind
    body: bytes = b""
    why: str = ""
    token: str = ""
    attempt: int = 0


RECORDED, FREE, STALE = Response("recorded"), Response("free"), Response("stale")
_USUAL = {1: Response("run", attempt=1), b"recorded": RECORDED, b"free": FREE}


def _response(result: Any) -> Response:
    if type(result) is int:
        return _USUAL.get(result) or Response("run", attempt=result)
    return _USUAL.get(result[0]) or Response(result[0].decode(), *result[1:2], *(part.decode() for part in result[2:]))


@dataclass(slots=True, eq=False)
class Ticket:
    """One delivery's dealings with the ledger. `token` names its current or coming attempt."""

    key: str
    identity: tuple[str, str, str, str, str]
    idempotent: bool
    sent_at: int
    token: str
    earlier_token: str = ""
    level_needed: int = 0
    """Whose approval the policy asks for: see `approvals.LEVELS`."""
    scope: str | None = None
    """Of the handler that an approval must be for."""
    parking: dict[str, Any] | None = None
    """What the ledger keeps if it parks the request: see `approvals.parking`."""
    has_room: bool = False
    """For a large answer."""


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._name = secrets.token_urlsafe(9)
        self._serial = itertools.count()

    def new_token(self) -> str:
        return f"{self._name}.{next(self._serial):x}"

    def ticket(self, request: Request, fingerprint: str, *, idempotent: bool, sent_at: int) -> Ticket:
        key = self.store.key("call", call_key(request.tenant, request.id))
        member = digest(fingerprint + (request.request_id or request.id))
        identity = (fingerprint, member, request.tenant, request.id, request.tool)
        return Ticket(key, identity, idempotent, sent_at, self.new_token())

    def next_attempt(self, ticket: Ticket) -> None:
        """A token is never used for two starts, so a delayed operation of one attempt cannot touch the next."""
        ticket.earlier_token, ticket.token = ticket.token, self.new_token()

    async def claim(self, ticket: Ticket, refusal: Outcome | None = None, *, only_look: bool = False) -> Response:
        """With a `refusal`, the response is never "run"."""
        terms: dict[str, object] = {}  # most claims have none, and Redis pays for each word that it decodes
        if ticket.idempotent:
            terms["idempotent"] = True
        if refusal:
            terms["refusal"] = refusal.body.decode()
        if ticket.earlier_token:
            terms["earlier_token"] = ticket.earlier_token
        if ticket.has_room:
            terms["has_room"] = True
        if ticket.level_needed:
            terms |= {"level_needed": ticket.level_needed, "scope": ticket.scope or False}
        if ticket.parking:
            terms["parking"] = ticket.parking
        operation = ("claim", ticket.token, *ticket.identity, ticket.sent_at, only_look, terms)
        batch, place = self.store.queue(ticket.key, operation)
        await batch.done
        return _response(batch.result(place))

    async def record(self, ticket: Ticket, token: str, outcome: Outcome) -> Response:
        facts = outcome.status, outcome.body.decode(), ticket.idempotent, ticket.sent_at
        batch, place = self.store.queue(ticket.key, ("record", token, *ticket.identity, *facts))
        del facts  # a second copy of the result
        await batch.done
        return _response(batch.result(place))

    async def rest(self, ticket: Ticket, token: str, *, may_have_applied: bool, hand_over: bool) -> Response:
        return _response(await self.store.apply(ticket.key, "rest", token, may_have_applied, hand_over))

    async def unstart(self, ticket: Ticket, token: str) -> Response:
        return _response(await self.store.apply(ticket.key, "unstart", token))

    def renew(self, ticket: Ticket, token: str) -> asyncio.Future[Any]:
        return self.store.apply(ticket.key, "renew", token)
