"""The one path of a call: screen, wait for a turn, propose, claim, run, record, answer.

The worker and `toolfleet.testing.run` both come here. Each step awaits only this call's own business: the ledger and
the Kafka writer put the calls of a tick into one batch underneath.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from toolfleet.ledger.calls import FREE, STALE
from toolfleet.worker.call import decisions
from toolfleet.worker.call.attempts import Attempts
from toolfleet.worker.call.claim import Claim
from toolfleet.worker.call.screening import Screening
from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.scheduling.scheduler import Scheduler
from toolfleet.worker.values import Answer, Call


@dataclass(frozen=True, slots=True)
class Steps:
    screening: Screening
    forward: Callable[[Delivery], Awaitable[bool]]
    """True once another worker, which has the tool, is responsible for the call."""
    scheduler: Scheduler
    claim_for: Callable[[Call], Claim]
    attempts: Attempts
    outbox: Outbox


async def serve(delivery: Delivery, steps: Steps) -> Answer | None:
    """Returns the answer once Kafka has it, or None if the call was forwarded. Raises Abandoned to leave it open."""
    # 1. Screen.
    call = await steps.screening.screen(delivery)
    if call.tool is None and await steps.forward(delivery):
        return None

    claim, turn = steps.claim_for(call), steps.scheduler.turn_for(call)
    refusal, attempt, answer = call.permission.refusal, None, None
    try:
        while answer is None:
            # Even a refusal goes through the ledger, so that it cannot hide a done effect. And a call that would use
            # up a limit first looks whether it is a duplicate. Neither needs a slot.
            response = await claim.ask(refusal) if refusal or claim.looks_first else FREE
            ran = None

            if response is FREE:
                # 2. Wait for a slot, any limits, and memory for the result.
                if refusal := await turn.take():
                    refusal = decisions.instead_of_attempt(call, refusal, attempt)
                    continue
                try:
                    # 3. Propose, 4. claim, and 5. run.
                    response = await claim.take() if await claim.propose() and turn.has_memory else STALE
                    if response.kind == "run" and turn.has_memory:
                        ran = attempt = await steps.attempts.run(call, turn, response.attempt, attempt)
                finally:
                    turn.release()

            if ran:
                if ran.retry_in is not None and await claim.rest(ran.outcome, ran.retry_in):
                    continue
                if reason := decisions.letter_before_record(ran):
                    await steps.outbox.dead_letter_for(call, ran.outcome, reason)
                # 6. Record.
                response = await claim.record(ran.outcome)

            match response.kind:
                case "stale":  # nothing is settled, so ask again
                    await asyncio.sleep(0)
                case "run":  # granted, but meanwhile other results have filled the memory
                    await claim.give_back()
                case "wait":
                    await claim.wait_for_owner()
                case "large":
                    await turn.make_room(claim.expect_large(response))
                case "to_park" | "to_join":
                    refusal = await claim.prepare_to_park(response) or refusal
                case "unknown" if decisions.may_reconcile(call, response):
                    found = await steps.attempts.reconcile(call)
                    answer = decisions.reconciled(call, response, found, await claim.settle(response, found))
                case _:
                    answer = decisions.answer_to(call, response, refusal, attempt)

        # 7. Answer.
        if call.permission.needs:
            answer = await claim.with_decision(answer)
        await steps.outbox.answer(call, answer)
        return answer
    except Abandoned as abandoned:
        await claim.hand_over(may_have_applied=abandoned.may_have_applied)
        raise
    finally:
        claim.stop_renewing()
        turn.free_result()
