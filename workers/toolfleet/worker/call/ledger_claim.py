"""Claims, renews and records one delivery's attempts in the ledger."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from toolfleet.ledger.approvals import LEVELS, Decision, Parked
from toolfleet.ledger.calls import FREE, RECORDED, STALE, Ledger, Response, Step, member_of
from toolfleet.ledger.failures import LedgerError, UnreadableEntry
from toolfleet.tools.pause import Pause
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.call.claim import Claim
from toolfleet.worker.call.decisions import IN_PROGRESS
from toolfleet.worker.call.leases import PAUSE_SECONDS, Leases
from toolfleet.worker.call.proposals import Proposals
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.repair.recent import RecentOutcomes
from toolfleet.worker.storing.outputs import Outputs
from toolfleet.worker.values import Answer, Call
from toolfleet.worker.waiting.parking import Parking
from toolfleet.worker.waiting.stepping import Stepping

log = structlog.get_logger()

_LONGEST_WAIT_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Claims:
    ledger: Ledger
    leases: Leases
    outbox: Outbox
    parking: Parking
    stepping: Stepping
    recent: RecentOutcomes
    outputs: Outputs
    waits_on_others: Callable[[Delivery], None]
    """Told of a delivery that has nothing to do until another worker acts."""

    def claim_for(self, call: Call) -> Claim:
        return LedgerClaim(call, self) if call.needs_ledger else Claim(call)


class LedgerClaim(Claim):
    __slots__ = (
        "_claims",
        "_ended",
        "_has_place",
        "_looks",
        "_pauses",
        "_proposals",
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
            call.fingerprint,
            idempotent=tool is not None and not tool.guarded,
            sent_at=delivery.sent_at,
        )
        if call.permission.needs:
            self._ticket.level_needed = LEVELS[call.permission.needs]
            self._ticket.scope = tool.scope if tool else None
        self._ticket.under_way = delivery.under_way
        if delivery.request.keep and call.is_kept_read:
            self._ticket.mark_as_read()
        if (shown := call.shown_fingerprint) != call.fingerprint:
            self._ticket.shown = shown, member_of(shown, delivery.request_id)
        self._proposals = Proposals(call, claims.outbox)
        self._ended: str | None = None  # the token of the attempt whose end the ledger has recorded
        self._started = ""  # the token of the attempt that was last granted
        # Whether to read the ledger before waiting for a turn: a duplicate then uses no limit, credential or download.
        self._looks = bool(
            call.permission.limits or call.permission.needs or (tool and (tool.credentials or tool.takes_files))
        )
        self._unused = False  # an attempt was granted too late to start, and must be given back
        self._pauses = False  # a claim failed, so wait a moment before the next
        self._waits = 0
        self._has_place = False  # among its tenant's waiting calls

    @property
    def looks_first(self) -> bool:
        unclaimed = self._proposals.token is not None
        return self._looks or unclaimed or not self._claims.ledger.store.takes_claims(self._ticket.key)

    @property
    def step(self) -> Step:
        return self._ticket.step or Step(self._started)

    async def ask(self, refusal: Outcome | None) -> Response:
        # Outages are waited out here, without a slot, so that other calls go on.
        if self._unused:
            self._unused = False
            await self.give_back()
        await self._proposals.confirm()
        while self._pauses or not self._claims.ledger.store.takes_claims(self._ticket.key):
            self._proposals.release()
            self._pauses = False
            await self.call.delivery.wait(PAUSE_SECONDS)
        if refusal is None and self.call.delivery.why_not_start():
            return FREE  # it is cancelled or expired: the ledger might park it, whereas its turn will be refused
        try:
            response = await self._claims.ledger.claim(self._ticket, refusal, only_look=refusal is None)
        except LedgerError as error:
            self._claims.ledger.store.note_failure(error)
            self._ticket.record = None  # its audit entry would grow too old for a repair
            if isinstance(error, UnreadableEntry):
                await self._wait_longer()
            else:
                await self.call.delivery.wait(PAUSE_SECONDS)
            return STALE
        # The wait for a turn can be long. Were this worker to die in it, a claim or a proposal would pass for a start.
        if response.kind == "unused":
            self._claims.leases.held[self._ticket] = self._started = self._ticket.token
            await self.give_back()
            return STALE
        if response is FREE:
            self._proposals.release_unless_used_soon(self._claims.leases.seconds)
        else:
            self._turned_away(response)
        if response.kind == "parked" and self._proposals.is_stale:
            await self._proposals.wait_for_approval()
        if self._has_place and response.kind not in ("parked", "crowded"):
            self._has_place = False
            await self._claims.parking.give_up_place(self.call.delivery.request.tenant, self._ticket.key)
        return response

    def _turned_away(self, response: Response) -> None:
        self.stop_renewing()
        self._looks = True
        if response.kind not in ("answer", "conflict", "recorded"):  # whose outcome entry is about to name the token
            self._proposals.release()

    async def propose(self) -> bool:
        if not self._claims.ledger.store.takes_claims(self._ticket.key):
            return False  # a repair that is reading now could see the proposal, and miss its release
        # From here on a claim or a repair may make the token a running attempt, which is then ours to renew and end.
        self._claims.leases.held.setdefault(self._ticket, self._ticket.token)
        if self.call.delivery.request.keep and self.call.is_kept_read and not self.call.permission.needs:
            return True  # the entry would announce an effect
        proposed = await self._proposals.start(self._ticket.token, self._claims.leases.seconds)
        self._looks |= not proposed
        return proposed

    async def take(self) -> Response:
        claims, ticket, asked_at = self._claims, self._ticket, time.monotonic()
        if not claims.ledger.store.takes_claims(ticket.key):
            return STALE
        try:
            response = await claims.ledger.claim(ticket)
        except LedgerError as error:
            claims.ledger.store.note_failure(error)
            self._looks = self._pauses = True
            return STALE
        if response.kind != "run":
            self._turned_away(response)
            return response
        claims.leases.held[ticket] = self._started = ticket.token
        if time.monotonic() - asked_at < claims.leases.seconds * 0.6 and not self._proposals.is_stale:
            return response
        # The answer took so long, as in a frozen process, that the lease may have lapsed. So ask again.
        self._looks = self._unused = True
        return STALE

    async def give_back(self) -> None:
        ledger = self._claims.ledger
        self._proposals.release()
        ledger.next_attempt(self._ticket)
        await self._claims.leases.until_confirmed(partial(ledger.unstart, self._ticket, self._started))

    async def rest(self, outcome: Outcome, seconds: float) -> bool:
        ledger, in_doubt = self._claims.ledger, outcome.status == "unknown"
        if in_doubt:
            self._proposals.close()
        ledger.next_attempt(self._ticket)
        rest = partial(ledger.rest, self._ticket, self._started, may_have_applied=in_doubt, hand_over=False)
        with self._proposals.released_if_cancelled():
            if (await self._claims.leases.until_confirmed(rest)).kind != "recorded":
                return False
        self._proposals.release()  # only now: a repair that came first had to leave the attempt ours to end
        return await super().rest(outcome, seconds)

    async def record(self, outcome: Outcome) -> Response:
        claims, attempt = self._claims, self.call.delivery.attempt
        if outcome.status != "failure":
            self._proposals.close()
        try:
            response = await claims.ledger.record(self._ticket, self._started, outcome)
        except LedgerError as error:
            again = partial(claims.ledger.record, self._ticket, self._started, outcome)
            with self._proposals.released_if_cancelled():
                response = await claims.leases.retry_after_failure(error, again)
        self._proposals.close()
        self.stop_renewing()
        if response is RECORDED:
            self._ended = self._started
            claims.recent.add(self._ticket, self._started, outcome)
        elif response.kind == "stale":
            log.warning("an attempt ended after the call had passed to another owner", status=outcome.status)
            claims.ledger.next_attempt(self._ticket)
        elif outcome.status == "unknown" and attempt and attempt.late:
            claims.leases.background.start(self._record_late(self._started, attempt.late), for_this_call=True)
        return response

    async def pause(self, pause: Pause, step: Step, attempts: int) -> Response:
        token = self._started or self._ticket.token  # a plain read has claimed nothing
        self._proposals.close()
        response = await self._claims.stepping.begin(self.call, self._ticket, token, pause, step, attempts)
        self.stop_renewing()
        if response.kind == "stale":
            self._looks = True
            self._claims.ledger.next_attempt(self._ticket)
        else:
            self._ended = token
        return response

    async def prepare_to_wait(self, response: Response) -> None:
        await self._claims.parking.pace_joining(self.call)
        self._ticket.record = await self._claims.stepping.announce(self.call, response)

    async def _record_late(self, token: str, late: Awaitable[Outcome]) -> None:
        """A handler that outlived its timeout or cancellation may yet say what happened."""
        claims, redaction, outcome = self._claims, self.call.redaction, await late
        outcome = redaction.outcome(outcome) if redaction else outcome
        if outcome.status == "unknown" or outcome.pause or (self.step.finished and outcome.status != "success"):
            return
        outcome = await claims.outputs.store(self.call, outcome)
        if (
            await claims.leases.until_confirmed(partial(claims.ledger.record, self._ticket, token, outcome))
        ).kind == "recorded":
            log.info("a late handler settled an unknown outcome", status=outcome.status)
            claims.recent.add(self._ticket, token, outcome)
            await claims.outbox.answer(self.call, await self.with_decision(Answer(outcome, token=token)))

    def token_ended_by(self, response: Response) -> str | None:
        if response.kind == "unknown":
            return None if response.why == "told" else response.token
        return self._ended or self._proposals.close()

    async def with_decision(self, answer: Answer) -> Answer:
        # If it ran, it did so on the decision that stands now, which may be later than the one it was resumed with.
        delivery, outcome, needed = self.call.delivery, answer.outcome, self._ticket.level_needed
        outdated = delivery.decision is None or (delivery.attempt is not None and delivery.decision.level < needed)
        if needed and outdated and (outcome.status != "not_run" or outcome.error == "denied"):
            with suppress(LedgerError):  # only for the audit entry; the decision has an entry of its own
                answer = answer._replace(decision=await Parked(self._claims.ledger.store).decision(self._ticket))
            if answer.decision is None and delivery.attempt is not None:
                # Redis has lost who it was, but would not have let the attempt start without them.
                answer = answer._replace(decision=Decision(needed, "", None))
        return answer

    async def hand_over(self, *, may_have_applied: bool) -> None:
        ledger, leases, ticket = self._claims.ledger, self._claims.leases, self._ticket
        released = None if may_have_applied else self._proposals.release()
        if (held := leases.held.pop(ticket, None)) is not None:
            for token in dict.fromkeys([held, ticket.token]):  # the latter, if its claim went unconfirmed
                rest = partial(ledger.rest, ticket, token, may_have_applied=may_have_applied, hand_over=True)
                await leases.until_confirmed(rest)
        if released:
            await released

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
        if response.kind == "to_join":
            await parking.pace_joining(self.call)
        elif refusal := await parking.take_place(self.call, ticket.key):
            return refusal
        else:
            self._has_place = True
        await self._proposals.wait_for_approval()
        ticket.parking = parking.kept_of(self.call, ticket.token)
        return None

    async def settle(self, unknown: Response, found: Outcome | None) -> bool:
        if found is None or found.status != "success":
            return False
        record = partial(self._claims.ledger.record, self._ticket, unknown.token, found)
        return (await self._claims.leases.until_confirmed(record)).kind == "recorded"
