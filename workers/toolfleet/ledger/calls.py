"""What a worker asks of the ledger. The rules themselves are in lua/, and nowhere else."""

import asyncio
import itertools
import secrets
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from toolfleet.ledger.store import LedgerDown, Store, results_of
from toolfleet.tools.results.outcome import Outcome
from toolfleet_contracts import Request
from toolfleet_contracts.identity import call_key, digest


class Response(NamedTuple):
    """What the ledger says, when it is not "run".

    recorded: send the outcome that you gave. answer: send `body`. conflict, unknown: say so.
    wait: another delivery is running it. stale: you are not the owner, so claim again to learn what to say.
    free: you only looked, and a claim would have started an attempt.
    parked: the ledger now owes this request its reply. to_park: claim again, with `parking`.
    crowded: too many requests wait on this approval already.
    """

    kind: Literal["recorded", "answer", "conflict", "unknown", "wait", "stale", "free", "parked", "to_park", "crowded"]
    body: bytes = b""
    why: str = ""
    token: str = ""


RECORDED = Response("recorded")


def _verdict(result: list[Any]) -> Response:
    if result[0] == b"recorded":
        return RECORDED
    return Response(result[0].decode(), *result[1:2], *(part.decode() for part in result[2:]))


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
    parking: dict[str, Any] | None = None
    """What the ledger keeps if it parks the request: see `approvals.parking`."""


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

    async def claim(self, ticket: Ticket, refusal: Outcome | None = None, *, only_look: bool = False) -> int | Response:
        """The attempt's number if the handler may start. With a `refusal` it never may."""
        result = await self._claim(ticket, refusal, only_look)
        return result if type(result) is int else _verdict(result)

    async def claim_all(self, tickets: list[Ticket]) -> list[int | Response | LedgerDown]:
        results = await results_of([self._claim(ticket, None, False) for ticket in tickets])
        return [_verdict(result) if type(result) is list else result for result in results]

    def _claim(self, ticket: Ticket, refusal: Outcome | None, only_look: bool) -> asyncio.Future[Any]:
        return self.store.apply(
            ticket.key,
            "claim",
            ticket.token,
            *ticket.identity,
            ticket.idempotent,
            ticket.sent_at,
            refusal.body.decode() if refusal else False,
            ticket.earlier_token,
            only_look,
            ticket.level_needed,
            ticket.parking or False,
        )

    async def record(self, ticket: Ticket, token: str, outcome: Outcome) -> Response:
        return _verdict(await self._record(ticket, token, outcome))

    async def record_all(self, ended: list[tuple[Ticket, Outcome]]) -> list[Response | LedgerDown]:
        """Record each ticket's current attempt."""
        results = await results_of([self._record(ticket, ticket.token, outcome) for ticket, outcome in ended])
        return [_verdict(result) if type(result) is list else result for result in results]

    def _record(self, ticket: Ticket, token: str, outcome: Outcome) -> asyncio.Future[Any]:
        facts = outcome.status, outcome.body.decode(), ticket.idempotent, ticket.sent_at
        return self.store.apply(ticket.key, "record", token, *ticket.identity, *facts)

    async def rest(self, ticket: Ticket, token: str, *, may_have_applied: bool, hand_over: bool) -> Response:
        return _verdict(
            await self.store.apply(ticket.key, "rest", token, *ticket.identity, may_have_applied, hand_over)
        )

    def renew(self, ticket: Ticket, token: str) -> asyncio.Future[Any]:
        return self.store.apply(ticket.key, "renew", token)

    async def strike(self, record: str, token: str, known: int) -> int:
        return await self._on_strikes(record, "strike", token, known)

    async def renew_strike(self, record: str, token: str) -> int:
        return await self._on_strikes(record, "renew_strike", token)

    async def deaths(self, record: str) -> int:
        return await self._on_strikes(record, "deaths")

    async def clear_strikes(self, record: str) -> int:
        return await self._on_strikes(record, "clear_strikes")

    async def _on_strikes(self, record: str, *operation: object) -> int:
        return int(await self.store.apply(self.store.key("strikes", digest(record)), *operation))
