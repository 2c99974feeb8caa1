"""One delivery's dealings with the ledger."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from toolfleet.broker.writer import Ack
from toolfleet.ledger.approvals import LEVELS, Parked
from toolfleet.ledger.calls import FREE, STALE, Ledger, Response
from toolfleet.ledger.failures import LedgerError, UnreadableEntry
from toolfleet.tools.arguments.reading import fingerprint_of
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.call.claim import Claim
from toolfleet.worker.call.decisions import IN_PROGRESS
from toolfleet.worker.call.leases import PAUSE_SECONDS, Leases
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.values import Answer, Call
from toolfleet.worker.waiting.parking import Parking

log = structlog.get_logger()

_LONGEST_WAIT_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Claims:
    ledger: Ledger
    leases: Leases
    outbox: Outbox
    parking: Parking
    waits_on_others: Callable[[Delivery], None]
    """Told of a delivery that has nothing to do until another worker acts."""

    def claim_for(self, call: Call) -> Claim:
        return LedgerClaim(call, self) if call.needs_ledger else Claim(call)


class LedgerClaim(Claim):
    __slots__ = (
        "_claims",
        "_has_place",
        "_looks",
        "_pauses",
        "_proposal",
        "_proposed",
        "_started",
        "_ticket",
        "_unused",
        "_waits",
    )

    def __init__(self, call: Call, claims: Claims) -> None:
        self.call = call
        delivery, tool = call.delivery, call.tool
        self._claims = claims
        self._ticket = claims.ledger.ticket(
            delivery.request,
            fingerprint_of(delivery.request, call.arguments),
            idempotent=tool is not None and not tool.guarded,
            sent_at=delivery.sent_at,
        )
        if call.permission.needs:
            self._ticket.level_needed = LEVELS[call.permission.needs]
            self._ticket.scope = tool.scope if tool else None
        self._proposal: Ack | None = None  # sent, and not yet confirmed
        self._proposed = False
        self._started = ""  # the token of the attempt that was last granted
        self._looks = bool(call.permission.limits or call.permission.needs)
        self._unused = False  # that attempt is still to be given back
        self._pauses = False  # after a claim that failed
        self._waits = 0
        self._has_place = False  # among its tenant's waiting calls

    @property
    def looks_first(self) -> bool:
        return self._looks or self._proposal is not None or not self._claims.ledger.store.up.is_set()

    async def ask(self, refusal: Outcome | None) -> Response:
        # Outages are waited out here, without a slot, so that other calls go on.
        if self._unused:
            self._unused = False
            await self.give_back()
        if self._proposal:
            await self._confirm_proposal()
        while self._pauses or not self._claims.ledger.store.up.is_set():
            self._pauses = False
            await self.call.delivery.wait(PAUSE_SECONDS)
        if refusal is None and self.call.delivery.why_not_start():
            return FREE  # its turn will be refused, whereas a look could park it
        try:
            response = await self._claims.ledger.claim(self._ticket, refusal, only_look=refusal is None)
        except LedgerError as error:
            self._claims.ledger.store.note_failure(error)
            if isinstance(error, UnreadableEntry):
                await self._wait_longer()
            else:
                await self.call.delivery.wait(PAUSE_SECONDS)
            return STALE
        if response is not FREE:
            self.stop_renewing()
            self._looks = True
        if self._has_place and response.kind not in ("parked", "crowded"):
            self._has_place = False
            await self._claims.parking.give_up_place(self.call.delivery.request.tenant, self._ticket.key)
        return response

    async def propose(self) -> bool:
        if not self._proposed:
            self._proposal = self._claims.outbox.propose(self.call)
            if await self._claims.outbox.promptly(self._proposal):
                self._proposal, self._proposed = None, True
        return self._proposed

    async def _confirm_proposal(self) -> None:
        await self._claims.outbox.confirm_proposal(self.call, self._proposal or self._claims.outbox.propose(self.call))
        self._proposal, self._proposed = None, True

    async def take(self) -> Response:
        claims, ticket, asked_at = self._claims, self._ticket, time.monotonic()
        if not claims.ledger.store.up.is_set():
            return STALE
        try:
            response = await claims.ledger.claim(ticket)
        except LedgerError as error:
            claims.ledger.store.note_failure(error)
            claims.leases.held.setdefault(ticket, ticket.token)  # it may have been granted, and then is ours to end
            self._looks = self._pauses = True
            return STALE
        if response.kind != "run":
            self.stop_renewing()
            self._looks = True
            return response
        claims.leases.held[ticket] = self._started = ticket.token
        if time.monotonic() - asked_at < claims.leases.seconds * 0.6:
            return response
        # Frozen since we asked, we may have been declared dead. Asking again claims anew or tells us.
        self._looks = self._unused = True
        return STALE

    async def give_back(self) -> None:
        ledger = self._claims.ledger
        ledger.next_attempt(self._ticket)
        await self._claims.leases.until_confirmed(partial(ledger.unstart, self._ticket, self._started))

    async def rest(self, outcome: Outcome, seconds: float) -> bool:
        ledger, in_doubt = self._claims.ledger, outcome.status == "unknown"
        ledger.next_attempt(self._ticket)
        rest = partial(ledger.rest, self._ticket, self._started, may_have_applied=in_doubt, hand_over=False)
        return (await self._claims.leases.until_confirmed(rest)).kind == "recorded" and await super().rest(
            outcome, seconds
        )

    async def record(self, outcome: Outcome) -> Response:
        claims, attempt = self._claims, self.call.delivery.attempt
        try:
            response = await claims.ledger.record(self._ticket, self._started, outcome)
        except LedgerError as error:
            again = partial(claims.ledger.record, self._ticket, self._started, outcome)
            response = await claims.leases.retry_after_failure(error, again)
        self.stop_renewing()
        if response.kind == "stale":
            log.warning("an attempt ended after the call had passed to another owner", status=outcome.status)
            claims.ledger.next_attempt(self._ticket)
        elif outcome.status == "unknown" and attempt and attempt.late:
            claims.leases.in_background(self._record_late(self._started, attempt.late))
        return response

    async def _record_late(self, token: str, late: Awaitable[Outcome]) -> None:
        """A handler that outlived its timeout or cancellation may yet say what happened."""
        claims, redaction, outcome = self._claims, self.call.redaction, await late
        outcome = redaction.outcome(outcome) if redaction else outcome
        if outcome.status == "unknown":
            return
        if (
            await claims.leases.until_confirmed(partial(claims.ledger.record, self._ticket, token, outcome))
        ).kind == "recorded":
            log.info("a late handler settled an unknown outcome", status=outcome.status)
            await claims.outbox.answer(self.call, await self.with_decision(Answer(outcome)))

    async def with_decision(self, answer: Answer) -> Answer:
        # If it ran, it did so on the decision that stands now, which may be later than the one it was resumed with.
        delivery, outcome, needed = self.call.delivery, answer.outcome, self._ticket.level_needed
        outdated = delivery.decision is None or (delivery.attempt is not None and delivery.decision.level < needed)
        if needed and outdated and (outcome.status != "not_run" or outcome.error == "denied"):
            with suppress(LedgerError):  # only for the audit entry; the decision has an entry of its own
                return answer._replace(decision=await Parked(self._claims.ledger.store).decision(self._ticket))
        return answer

    async def hand_over(self, *, may_have_applied: bool) -> None:
        ledger, leases, ticket = self._claims.ledger, self._claims.leases, self._ticket
        if (held := leases.held.pop(ticket, None)) is not None:
            for token in dict.fromkeys([held, ticket.token]):  # the latter, if its claim went unconfirmed
                rest = partial(ledger.rest, ticket, token, may_have_applied=may_have_applied, hand_over=True)
                await leases.until_confirmed(rest)

    def stop_renewing(self) -> None:
        self._claims.leases.held.pop(self._ticket, None)

    async def wait_for_owner(self) -> None:
        if not self._waits:
            self._claims.outbox.notify(self.call, IN_PROGRESS)
        await self._wait_longer()

    async def _wait_longer(self) -> None:
        if not self._waits:
            self._claims.waits_on_others(self.call.delivery)
        self._waits += 1
        await self.call.delivery.wait(min(0.02 * self._waits, _LONGEST_WAIT_SECONDS))

    def expect_large(self, response: Response) -> int:
        self._ticket.has_room = True
        return int(response.body)

    async def prepare_to_park(self, response: Response) -> Outcome | None:
        parking, ticket = self._claims.parking, self._ticket
        if not self._proposed and self.call.permission.refusal is None:
            await self._confirm_proposal()
        if response.kind == "to_join":
            await parking.pace_joining(self.call)
        elif refusal := await parking.take_place(self.call, ticket.key):
            return refusal
        else:
            self._has_place = True
        ticket.parking = parking.kept_of(self.call, ticket.token)
        return None

    async def settle(self, unknown: Response, found: Outcome | None) -> bool:
        if found is None or found.status != "success":
            return False
        record = partial(self._claims.ledger.record, self._ticket, unknown.token, found)
        return (await self._claims.leases.until_confirmed(record)).kind == "recorded"
