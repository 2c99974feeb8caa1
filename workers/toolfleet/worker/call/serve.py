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
from toolfleet.worker.call.credentials import Credentials
from toolfleet.worker.call.screening import Screening
from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.scheduling.holds import Holds
from toolfleet.worker.scheduling.scheduler import Scheduler
from toolfleet.worker.storing.inputs import Inputs
from toolfleet.worker.storing.outputs import Outputs
from toolfleet.worker.values import Answer, Call


@dataclass(frozen=True, slots=True)
class Steps:
    screening: Screening
    forward: Callable[[Call], Awaitable[bool]]
    """True once another worker, whose tools differ, is responsible for the call."""
    holds: Holds
    scheduler: Scheduler
    claim_for: Callable[[Call], Claim]
    credentials: Credentials
    attempts: Attempts
    outbox: Outbox
    inputs: Inputs
    outputs: Outputs


async def serve(delivery: Delivery, steps: Steps) -> Answer | None:
    """Returns the answer once Kafka has it, or None if the call was forwarded. Raises Abandoned to leave it open."""
    # 1. Screen.
    call = await steps.screening.screen(delivery)
    if call.checked is None and await steps.forward(call):
        return None

    claim, turn = steps.claim_for(call), steps.scheduler.turn_for(call)
    refusal, attempt, answer = decisions.ONLY_ASKED if delivery.only_asks else call.permission.refusal, None, None
    files = steps.inputs.of(delivery, call.checked) if call.tool and call.tool.takes_files else None
    try:
        while answer is None:
            # Even a refusal goes through the ledger, so that it cannot hide a done effect. And a call that would
            # be held, or use up a limit, first looks whether it is a duplicate. Neither needs a slot.
            held = steps.holds.stop(call)
            response = await claim.ask(refusal) if refusal or held or claim.looks_first else FREE
            ran = None

            if response is FREE:
                # 2. Wait for any hold to end and any files to come, then for a slot, limits, and memory for the result.
                if held and files and attempt is None:
                    files.release()  # a pause can last for hours
                refusal = await steps.holds.wait(call) if held else None
                if refusal := refusal or (await files.fetch() if files else None) or await turn.take():
                    refusal = decisions.instead_of_attempt(call, refusal, attempt)
                    continue
                try:
                    # After the wait, so that credentials are fresh, and before the proposal, so that it is too.
                    if call.tool and call.tool.credentials:
                        call, refusal = await steps.credentials.fetch(call)
                        claim.call = call
                        if refusal:
                            refusal = decisions.instead_of_attempt(call, refusal, attempt)
                            continue
                    # 3. Propose, 4. claim, and 5. run.
                    ready = not steps.holds.stop(call) and await claim.propose() and turn.has_memory
                    response = await claim.take() if ready else STALE
                    if response.kind == "run" and turn.has_memory:
                        ran = attempt = await steps.attempts.run(call, turn, response.attempt, claim.step, attempt)
                finally:
                    turn.release()

            if ran and ran.outcome.pause:  # only a step has ended, and the ledger takes the call from here
                step, attempt = claim.step, None
                if not call.needs_ledger:
                    claim = steps.claim_for(call := steps.screening.keep(call))
                response = await claim.pause(ran.outcome.pause, step, response.attempt)
            elif ran:
                if ran.retry_in is not None and await claim.rest(ran.outcome, ran.retry_in):
                    refusal = ran.outcome if ran.puts_off else None
                    continue
                if reason := decisions.letter_before_record(ran):
                    await steps.outbox.dead_letter_for(call, ran.outcome, reason)
                # 6. Record, once the store has whatever the outcome names.
                if len(ran.outcome.body) > steps.outputs.surely_small or ran.outcome.files:
                    ran = attempt = ran._replace(outcome=await steps.outputs.store(call, ran.outcome))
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
                case "to_wait":
                    await claim.prepare_to_wait(response)
                case "unknown" if decisions.may_reconcile(call, response):
                    found = await steps.attempts.reconcile(call, steps.credentials)
                    found = found and await steps.outputs.store(call, found)
                    answer = decisions.reconciled(call, response, found, await claim.settle(response, found))
                case _:
                    answer = decisions.answer_to(call, response, refusal, attempt, claim.token_ended_by(response))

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
        if files:
            files.release_when_unused()
