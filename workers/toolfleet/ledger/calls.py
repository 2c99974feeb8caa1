"""What a worker asks of the ledger. The rules themselves are in lua/, and nowhere else."""

import asyncio
import itertools
import secrets
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from toolfleet.ledger.failures import NotYet
from toolfleet.ledger.store import Store
from toolfleet.tools.results.outcome import Outcome
from toolfleet_contracts import Request
from toolfleet_contracts.identity import digest, user_digest

Kind = Literal[
    "run", "free", "unused", "recorded", "answer", "conflict", "unknown", "wait", "stale", "large",
    "to_park", "to_join", "parked", "crowded", "to_wait", "waiting", "completed",
]  # fmt: skip


class Response(NamedTuple):
    """What the ledger tells a delivery.

    run        Start attempt number `attempt`.
    free       You only looked. A claim would have got `run`.
    unused     You only looked, and your token has a claim that you have not heard of. Give it back.
    recorded   Send the outcome that you gave.
    answer     Send `body`.
    conflict   Another call has this id.
    unknown    The outcome is unknown, for the reason `why`.
    wait       Another delivery is running the call.
    stale      The attempt is no longer yours. Claim again to learn what to do.
    large      The answer has `body` bytes. Reserve memory for it, and claim again with `has_room`.
    to_park    Claim again with `parking`, to start a wait for approval.
    to_join    Claim again with `parking`, to join a wait for approval.
    parked     The ledger has stored this request, and a sweep will resume it.
    crowded    Too many requests wait on this approval already.
    to_wait    The call has finished a step. Write that step, `body`, to the audit trail, and claim again with `record`.
    waiting    As `parked`, for a call between steps. If `why` is put_off, the refusal only delays the next step.
               A `body` is the URL at which the user must sign in before that step.
    completed  A completion came before the call began to wait for it. Send `body`.
    """

    kind: Kind
    body: bytes = b""
    why: str = ""
    token: str = ""
    attempt: int = 0


RECORDED, FREE, STALE = Response("recorded"), Response("free"), Response("stale")
_READ = ".read"  # as `is_read` in the Lua
_USUAL = {1: Response("run", attempt=1), b"recorded": RECORDED, b"free": FREE}


def response_of(result: Any) -> Response:
    if type(result) is int:
        return _USUAL.get(result) or Response("run", attempt=result)
    return _USUAL.get(result[0]) or Response(result[0].decode(), *result[1:2], *(part.decode() for part in result[2:]))


class Step(NamedTuple):
    """Where an attempt starts: after which step, and with what state."""

    run: str = ""
    """The same for all attempts until the call fails and starts anew. Empty for a read that is not in the ledger."""
    finished: int = 0
    """How many steps have finished."""
    state: bytes = b""


@dataclass(slots=True, eq=False)
class Ticket:
    """What one delivery tells the ledger with each claim. `token` names its current or coming attempt."""

    key: str
    identity: tuple[str, str, str, str, str]
    idempotent: bool
    sent_at: int
    token: str
    earlier_token: str = ""
    level_needed: int = 0
    """Whose approval the policy asks for: see `approvals.LEVELS`."""
    scope: str | None = None
    """The scope of the handler that will run. An approval for another scope does not count."""
    parking: dict[str, Any] | None = None
    """What the ledger keeps if it parks the request: see `approvals.parking`."""
    has_room: bool = False
    """The worker has reserved memory for a large answer."""
    shown: tuple[str, str] | None = None
    """Its fingerprint and member without secrets and context, if those differ. A repair knows only these."""
    user: str = ""
    """A digest of the only user who may fetch the call."""
    keep: bool = False
    """A refusal becomes the call's entry, so that it can be fetched."""
    under_way: bool = False
    """It comes from the sweep, for a call that has finished a step."""
    record: str | None = None
    """What the ledger keeps if the request is to wait for such a call."""
    step: Step | None = None
    """Where the attempt that was last granted starts. None for the first attempt of a run."""

    def mark_as_read(self) -> None:
        """Tell the ledger that no attempt under this ticket can have an effect."""
        self.token += _READ


def member_of(fingerprint: str, request_id: str) -> str:
    return digest(fingerprint + request_id)


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._name = secrets.token_urlsafe(9)
        self._serial = itertools.count()

    def new_token(self) -> str:
        return f"{self._name}.{next(self._serial):x}"

    def ticket(self, request: Request, fingerprint: str, *, idempotent: bool, sent_at: int) -> Ticket:
        key = self.store.entry_key(request.tenant, request.id)
        member = member_of(fingerprint, request.request_id or request.id)
        identity = (fingerprint, member, request.tenant, request.id, request.tool)
        user = user_digest(request.user_id)
        return Ticket(key, identity, idempotent, sent_at, self.new_token(), user=user, keep=request.keep)

    def next_attempt(self, ticket: Ticket) -> None:
        """A token is never used for two starts, so a delayed operation of one attempt cannot touch the next."""
        ticket.earlier_token, ticket.token = ticket.token, self.new_token()
        if ticket.earlier_token.endswith(_READ):
            ticket.mark_as_read()

    async def claim(self, ticket: Ticket, refusal: Outcome | None = None, *, only_look: bool = False) -> Response:
        """With a `refusal`, the response is never "run"."""
        terms: dict[str, object] = {}  # most claims have none, and each one costs Redis time to decode
        if ticket.idempotent:
            terms["idempotent"] = True
        if refusal:
            terms["refusal"] = refusal.body.decode()
        if ticket.under_way:
            terms |= {"under_way": True, "passing": bool(refusal and refusal.is_passing)}
            terms |= {"auth_url": url} if refusal and (url := refusal.auth_url) else {}
        if ticket.record:
            terms["record"] = ticket.record
        if ticket.earlier_token:
            terms["earlier_token"] = ticket.earlier_token
        if ticket.keep:
            terms["keep"] = True
        if ticket.has_room:
            terms["has_room"] = True
        if ticket.level_needed:
            terms |= {"level_needed": ticket.level_needed, "scope": ticket.scope or False}
        if ticket.parking:
            terms["parking"] = ticket.parking
        if ticket.shown:
            terms["shown"], terms["shown_request"] = ticket.shown
        operation = ("claim", ticket.token, *ticket.identity, ticket.sent_at, only_look, terms, ticket.user)
        batch, place = self.store.queue(ticket.key, operation)
        if ticket.parking or ticket.record or not (only_look or refusal):
            batch.needs_replicas = True
        await batch.done
        result, ticket.step = batch.result(place), None
        if type(result) is not int and result[0] == b"step":
            result, ticket.step = result[1], Step(result[2].decode(), *result[3:])
        response = response_of(result)
        if not batch.replicated and response.kind in ("run", "parked", "waiting"):
            raise NotYet("the replicas have not acknowledged the claim")
        return response

    async def record(self, ticket: Ticket, token: str, outcome: Outcome) -> Response:
        facts = outcome.status, outcome.body.decode(), ticket.idempotent, ticket.sent_at, ticket.user
        batch, place = self.store.queue(ticket.key, ("record", token, *ticket.identity, *facts))
        del facts  # it holds a second copy of the result, which would stay in memory during the wait
        await batch.done
        return response_of(batch.result(place))

    async def rest(self, ticket: Ticket, token: str, *, may_have_applied: bool, hand_over: bool) -> Response:
        return response_of(await self.store.apply(ticket.key, "rest", token, may_have_applied, hand_over))

    async def unstart(self, ticket: Ticket, token: str) -> Response:
        return response_of(await self.store.apply(ticket.key, "unstart", token))

    def renew(self, ticket: Ticket, token: str) -> asyncio.Future[Any]:
        return self.store.apply(ticket.key, "renew", token, ticket.token)
