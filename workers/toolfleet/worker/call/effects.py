"""Takes a request that may have effects through the ledger: claim, run, record."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from toolfleet.ledger.approvals import CROWDED, LEVELS, Parked
from toolfleet.ledger.calls import Ledger, Response, Ticket
from toolfleet.ledger.store import LedgerDown
from toolfleet.settings import Settings
from toolfleet.tools.arguments.reading import fingerprint_of
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runner import Runner
from toolfleet.worker.call.attempts import Attempts
from toolfleet.worker.call.quarantine import Quarantine
from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.output import messages
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.waiting.parking import parking_of, pending

log = structlog.get_logger()

_IN_PROGRESS = Outcome.refusal("in_progress", "this call is running; its final reply will follow")
_CONFLICT = Outcome.refusal(
    "conflict", "this id is in use with another tool, arguments, user or context; give a new call a new id"
)
_WHY_UNKNOWN = {
    "lapsed": "an attempt started and was cut off before its end was recorded",
    "forgotten": "this request is older than the ledger remembers",
    "earlier": "the last attempt had no effect, but an earlier one was cut off",
    "told": "an attempt for this request was cut off",
}
_PAUSE_SECONDS = 0.25

Reached = int | Outcome | tuple[Outcome | None, Response]
"""How far a round of claim, run and record has come: the number of an attempt that may start, with its slot held;
the outcome of an attempt, not yet recorded; or the outcome that was offered to the ledger, if any, and its verdict."""


class Effects:
    def __init__(
        self,
        ledger: Ledger,
        attempts: Attempts,
        runner: Runner,
        quarantine: Quarantine,
        outbox: Outbox,
        settings: Settings,
    ) -> None:
        self._ledger = ledger
        self._attempts = attempts
        self._runner = runner
        self._quarantine = quarantine
        self._outbox = outbox
        self._settings = settings
        self._held: dict[Ticket, str] = {}
        self.late: set[asyncio.Task[None]] = set()

    async def settle(self, call: Delivery, refusal: Outcome | None) -> Outcome:
        """The request's outcome: final, or `pending_approval`.

        Even a refusal goes through the ledger, so that it cannot hide a done effect.
        """
        ticket = self.ticket(call)
        if refusal is None:
            await self._outbox.propose(call)
        if call.needs:
            ticket.level_needed, ticket.parking = LEVELS[call.needs], parking_of(call, ticket.token, self._settings)
        outcome = await self.see_through(call, ticket, refusal)
        # If it ran, it did so on the decision that stands now, which may be later than the one it was resumed with.
        outdated = call.decision is None or (call.attempt is not None and call.decision.level < ticket.level_needed)
        if call.needs and outdated and (outcome.status != "not_run" or outcome.error == "denied"):
            with suppress(LedgerDown):  # only for the audit entry; the decision has an entry of its own
                call.decision = await Parked(self._ledger.store).decision(ticket)
        return outcome

    def ticket(self, call: Delivery) -> Ticket:
        idempotent = call.tool is not None and not call.tool.guarded
        return self._ledger.ticket(
            call.request, fingerprint_of(call.request, call.arguments), idempotent=idempotent, sent_at=call.sent_at
        )

    async def see_through(
        self, call: Delivery, ticket: Ticket, refusal: Outcome | None = None, reached: Reached | None = None
    ) -> Outcome:
        """From the first claim on, or from what the call has `reached`. Its `proposed` entry is in Kafka."""
        outcome, attempts, waits = None, 0, 0
        try:
            while True:
                if reached is None:
                    look = bool(waits or call.limits or call.needs)
                    reached = await self._claim(call, ticket, refusal, outcome, look=look)
                if isinstance(reached, int):
                    reached = await self._run(call, reached)
                if isinstance(reached, Outcome):
                    attempts += 1
                    reached = await self._record(call, ticket, reached, attempts)
                (outcome, verdict), reached = reached, None
                if verdict.kind == "recorded" and outcome:
                    return outcome
                if verdict.kind == "wait":
                    if not waits:
                        self._outbox.notify(call, _IN_PROGRESS)
                    waits += 1
                    await call.wait(min(0.02 * waits, 0.5))
                elif verdict.kind == "to_park":
                    ticket.parking = parking_of(call, ticket.token, self._settings)
                elif verdict.kind != "stale":
                    return await self._outcome_of(call, ticket, verdict)
        except Abandoned:
            if ticket in self._held:
                await self._hand_over(ticket, may_have_applied=call.evicted)
            raise
        finally:
            self.stop_renewing(ticket)

    def stop_renewing(self, ticket: Ticket) -> None:
        """Renew its lease no more."""
        self._held.pop(ticket, None)

    async def _claim(
        self, call: Delivery, ticket: Ticket, refusal: Outcome | None, last: Outcome | None, *, look: bool
    ) -> int | tuple[Outcome | None, Response]:
        """The number of an attempt that may start, with a slot held; or the refusal given and the ledger's verdict.

        With `look` it first asks without a slot, so that a duplicate neither waits for a limit nor uses one up.
        """
        look = look and refusal is None
        while True:
            while not self._ledger.store.up.is_set():  # without a slot, so that reads go on
                await call.wait(_PAUSE_SECONDS)
            if look and last is None:
                refusal = call.why_not_start()
            given = refusal or (None if look else await self._attempts.enter(call, last))
            asked_at = time.monotonic()
            result: int | Response | LedgerDown
            try:
                result = await self._ledger.claim(ticket, given, only_look=look)
            except LedgerDown as error:
                result = error
            if self.may_start(call, ticket, result, asked_at, has_slot=given is None and not look):
                assert type(result) is int
                return result
            if isinstance(result, LedgerDown):
                await call.wait(_PAUSE_SECONDS)
            elif isinstance(result, Response):
                if result.kind != "free":
                    return given, result
                look = False

    def may_start(
        self,
        call: Delivery,
        ticket: Ticket,
        result: int | Response | LedgerDown,
        asked_at: float,
        has_slot: bool = True,
    ) -> bool:
        """Take note of a claim's result. Unless the handler may start, the slot is given back."""
        if isinstance(result, int):
            self._held[ticket] = ticket.token
            # Frozen since we asked, we may have been declared dead. Asking again renews the claim or tells us.
            if time.monotonic() - asked_at < self._settings.lease_seconds * 0.6:
                return True
        elif isinstance(result, LedgerDown):
            self._ledger.store.note_failure(result)
            if has_slot:  # it may have been applied, and then is ours to hand over
                self._held.setdefault(ticket, ticket.token)
        elif result.kind != "free":
            self.stop_renewing(ticket)
        if has_slot:
            self._attempts.leave(call)
        return False

    async def _run(self, call: Delivery, number: int) -> Outcome:
        assert call.tool is not None
        try:
            return await self._attempts.run(call, call.tool, number)
        finally:
            self._attempts.leave(call)

    async def _record(
        self, call: Delivery, ticket: Ticket, outcome: Outcome, attempts: int
    ) -> tuple[Outcome, Response]:
        """Tell the ledger how the attempt ended. The verdict is "stale" when there is to be another claim."""
        tool = call.tool
        assert tool is not None
        unknown = outcome.status == "unknown"
        if call.evicted and not (tool.guarded and unknown):
            call.evicted = unknown
            raise Abandoned
        token = ticket.token
        self._ledger.next_attempt(ticket)
        if outcome.error and (delay := self._attempts.delay_after(call, tool, outcome, attempts)) is not None:
            rest = partial(self._ledger.rest, ticket, token, may_have_applied=unknown, hand_over=False)
            if (await self._insist(rest)).kind == "recorded":
                if not call.cancelled:  # a cancellation during the round trip found nothing to wake
                    await call.wait(delay)
                return outcome, Response("stale")
        if call.dead_reason and not unknown and call.dead_reason != "worker_killer":
            await self._outbox.bury(call, outcome)  # after the record, a crash would replay the failure and no letter
        verdict = await self._insist(partial(self._ledger.record, ticket, token, outcome))
        self.stop_renewing(ticket)
        if verdict.kind == "stale":
            log.warning("an attempt ended after the call had passed to another owner", status=outcome.status)
        elif unknown and call.attempt and call.attempt.late:
            task = asyncio.create_task(self._record_late(call, ticket, token, call.attempt.late))
            self.late.add(task)
            task.add_done_callback(self.late.discard)
        return outcome, verdict

    async def _outcome_of(self, call: Delivery, ticket: Ticket, verdict: Response) -> Outcome:
        if verdict.kind == "conflict":
            return _CONFLICT
        if verdict.kind == "parked":
            return pending(call)
        if verdict.kind == "crowded":
            return CROWDED
        if verdict.kind == "answer":
            outcome, call.dead_reason = Outcome.from_body(verdict.body), None
            call.replayed = not call.resumed or outcome.status != "not_run"  # a denial is news
            return outcome
        # A delivery that ran the attempt itself answers on time, and leaves the asking to the next.
        if call.attempt is None and verdict.why != "told" and (done := await self._reconcile(call)):
            settled = await self._insist(partial(self._ledger.record, ticket, verdict.token, done))
            if settled.kind == "recorded":
                return done
        if verdict.body:
            return Outcome.from_body(verdict.body)
        cause = _WHY_UNKNOWN.get(verdict.why, _WHY_UNKNOWN["told"])
        return Outcome.unknown(f"{cause}; it may or may not have taken effect", retryable=ticket.idempotent)

    async def _reconcile(self, call: Delivery) -> Outcome | None:
        if call.tool is None or call.tool.reconcile is None or call.checked is None:
            return None
        room = messages.room_for_result(call, self._settings.max_reply_bytes)
        ask = partial(self._runner.reconcile, call.tool, call.checked, call.context(1), room)
        found = await self._quarantine.watch(call, "reconcile", ask)
        if found is None or found.status != "success":
            return None
        return call.redaction.outcome(found) if call.redaction else found

    async def _record_late(self, call: Delivery, ticket: Ticket, token: str, late: Awaitable[Outcome]) -> None:
        """A handler that outlived its timeout or cancellation may yet say what happened."""
        outcome = await late
        outcome = call.redaction.outcome(outcome) if call.redaction else outcome
        if outcome.status != "unknown":
            verdict = await self._insist(partial(self._ledger.record, ticket, token, outcome))
            if verdict.kind == "recorded":
                log.info("a late handler settled an unknown outcome", status=outcome.status)
                await self._outbox.answer(call, outcome)

    async def _hand_over(self, ticket: Ticket, *, may_have_applied: bool) -> None:
        """No handler of ours is running, so the next owner need neither wait out the lease nor call it unknown."""
        for token in dict.fromkeys([self._held.pop(ticket), ticket.token]):  # the latter, if its claim went unconfirmed
            rest = partial(self._ledger.rest, ticket, token, may_have_applied=may_have_applied, hand_over=True)
            await self._insist(rest)

    async def _insist(self, operation: Callable[[], Awaitable[Response]]) -> Response:
        while True:
            try:
                return await operation()
            except LedgerDown as error:
                self._ledger.store.note_failure(error)
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._ledger.store.up.wait()

    async def renew_leases(self) -> None:
        failed = False
        while True:
            await asyncio.sleep(min(self._settings.lease_seconds / 4, _PAUSE_SECONDS if failed else math.inf))
            await self._ledger.store.up.wait()
            renewals = [self._ledger.renew(ticket, token) for ticket, token in self._held.items()]
            results = await asyncio.gather(*renewals, return_exceptions=True)
            failed = any(isinstance(result, LedgerDown) for result in results)
