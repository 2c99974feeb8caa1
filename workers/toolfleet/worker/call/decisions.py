"""What follows from an attempt's end, or from the ledger's response. No I/O."""

from collections.abc import Sequence

from tenacity import BaseRetrying, RetryCallState, Retrying, wait_exponential, wait_random

from toolfleet.ledger.approvals import CROWDED
from toolfleet.ledger.calls import Response
from toolfleet.store.results import lacks_content
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.delivery import CANCELLED, Abandoned, Delivery
from toolfleet.worker.values import Answer, Attempt, Call
from toolfleet_contracts import Issue
from toolfleet_contracts.deadletter import Reason

ONLY_ASKED = Outcome.refusal("not_permitted", "this request only asks the reconcile hook, and may not run the call")
KILLER = Outcome.failure("other", "workers died each time that they ran this call, so it was set aside")
IN_PROGRESS = Outcome.refusal("in_progress", "this call is running; its final reply will follow")
_CONFLICT = Outcome.refusal(
    "conflict", "this id is in use with another tool, arguments, user or context; give a new call a new id"
)
_WHY_UNKNOWN = {
    "lapsed": "an attempt started and was cut off before its end was recorded",
    "forgotten": "this request is older than the ledger remembers",
    "earlier": "the last attempt had no effect, but an earlier one was cut off",
    "told": "an attempt for this request was cut off",
    "stopped": "some of the call's steps had run when it was stopped",
    "cancelled": "the call had started, and was cancelled while it waited",
    "deadline": "the call had started, and its deadline passed while it waited",
    "overdue": "the call had started, and no completion came in time",
}
_LONGEST_DELAY_SECONDS = 60
_NO_LOOP: BaseRetrying = Retrying()  # the waiting is ours: tenacity's own loop could not give up the slot


def after_attempt(
    tool: Tool, delivery: Delivery, outcome: Outcome, before: Attempt | None, *, held: bool = False
) -> Attempt:
    """Raises Abandoned if the drain cut it short and another worker may run it again.

    `held` says that the outcome has put a hold on the tool, which the call can wait out.
    """
    number, unknown = before.number + 1 if before else 1, outcome.status == "unknown"
    if outcome.status == "success" or outcome.pause:
        return Attempt(outcome, number)
    if delivery.evicted and not (tool.guarded and unknown):
        raise Abandoned(may_have_applied=unknown)
    if held:  # which uses up none of its retries
        return Attempt(_keeping_doubt(tool, outcome, before), number - 1, retry_in=0)
    retry_in: float | None = None
    reason: Reason | None = "worker_killer" if outcome is KILLER else "exception" if outcome.unexpected else None
    if reason is None and may_retry(tool, outcome) and not delivery.cancelled:
        retry_in = delay_before_retry(tool, number, delivery.seconds_left())
        reason = "retries_exhausted" if retry_in is None else None
    return Attempt(_keeping_doubt(tool, outcome, before), number, retry_in, reason)


def after_steps(tool: Tool, attempt: Attempt, finished: int) -> Attempt:
    """A later step's failure does not undo the earlier steps. So the call waits if it can, or else is unknown."""
    outcome = attempt.outcome
    if outcome.error == "auth_required" or outcome.retry_after is not None:
        return attempt._replace(retry_in=0, puts_off=True)
    if not tool.effectful or outcome.pause or outcome.status in ("success", "unknown"):
        return attempt
    detail = f"step {finished + 1} had no effect, but the steps before it have run: {outcome.detail}"
    return attempt._replace(outcome=Outcome.unknown(detail, retryable=not tool.guarded))


def may_retry(tool: Tool, outcome: Outcome) -> bool:
    return outcome.transient and outcome.retryable and tool.retries > 0  # a guarded unknown is never retryable


def delay_before_retry(tool: Tool, attempts: int, seconds_left: float) -> float | None:
    """Seconds to wait after so many attempts, or None when the retries or the time are used up."""
    if attempts > tool.retries:
        return None
    state = RetryCallState(_NO_LOOP, None, (), {})
    state.attempt_number = attempts
    backoff = wait_exponential(tool.retry_delay, max=max(tool.retry_delay, _LONGEST_DELAY_SECONDS))(state)
    delay = wait_random(backoff, backoff * 1.5)(state)
    return delay if delay < seconds_left else None


def instead_of_attempt(call: Call, refusal: Outcome, before: Attempt | None) -> Outcome:
    """If a deadline or a quota forbids a retry, the call ends with the last attempt's outcome."""
    if before is None:
        return refusal
    is_news = refusal is CANCELLED or refusal.error == "auth_required"
    return _keeping_doubt(call.tool, refusal, before) if is_news else before.outcome


def _keeping_doubt(tool: Tool | None, outcome: Outcome, before: Attempt | None) -> Outcome:
    """A call stays unknown if an earlier attempt may have had an effect, even if the last one had none."""
    if before and before.outcome.status == "unknown" and outcome.status != "unknown":
        return unknown_because("earlier", tool)
    return outcome


def letter_before_record(attempt: Attempt) -> Reason | None:
    """After the record, a crash would replay the failure and write no letter. Other letters go with each answer."""
    goes_with_answer = attempt.outcome.status == "unknown" or attempt.dead_reason == "worker_killer"
    return None if goes_with_answer else attempt.dead_reason


def answer_to(
    call: Call, response: Response, refusal: Outcome | None, attempt: Attempt | None, token: str | None
) -> Answer:
    """For a response that ends the request's part here. The ledger was given the refusal, or else the attempt."""
    kills_workers = refusal is KILLER or (attempt is not None and attempt.dead_reason == "worker_killer")
    match response.kind:
        case "recorded":
            given = refusal or (attempt.outcome if attempt else None)
            assert given is not None
            return Answer(given, False, kills_workers, None, token)
        case "answer":
            outcome = Outcome.from_body(response.body)
            replayed = not call.delivery.resumed or outcome.status != "not_run"  # a denial is news
            # After steps, even the first final reply comes from the ledger. One that lacks its content is a replay.
            first = call.delivery.under_way and not lacks_content(outcome.body)
            return Answer(outcome, replayed and not first, token=token)
        case "completed":
            return Answer(Outcome.from_body(response.body), token=token)
        case "waiting" if refusal and response.why == "put_off":
            return Answer(Outcome.put_off(refusal))
        case "waiting" if response.body:
            return Answer(Outcome.put_off(Outcome.auth_required(response.body.decode(), "the user must sign in")))
        case "waiting":
            return Answer(Outcome.waiting())
        case "unknown" if response.why == "stopped" and refusal:
            return Answer(unknown_because("stopped", call.tool, refusal.detail), False, kills_workers, token=token)
        case "unknown":
            outcome = Outcome.from_body(response.body) if response.body else unknown_because(response.why, call.tool)
            return Answer(outcome, False, kills_workers, token=token)
        case "conflict":
            return Answer(_CONFLICT, token=token)
        case "parked":
            return Answer(_pending(call))
        case "crowded":
            return Answer(CROWDED)
    raise ValueError(f"the ledger said {response.kind}, which is no answer")


def may_reconcile(call: Call, response: Response) -> bool:
    """The delivery that ran the attempt does not ask the hook, so that it answers on time. The next one does."""
    able = call.tool is not None and call.tool.reconcile is not None and call.checked is not None
    return able and call.delivery.attempt is None and response.why != "told"


def reconciled(call: Call, unknown: Response, found: Outcome | None, recorded: bool) -> Answer:
    if found and recorded:
        return Answer(found)
    return answer_to(call, unknown, KILLER if found is KILLER else call.permission.refusal, None, unknown.token)


def invalid(issues: Sequence[Issue]) -> Outcome:
    return Outcome.refusal("invalid_request", "; ".join(map(str, issues)), issues=issues)


def unknown_because(why: str, tool: Tool | None, detail: str | None = None) -> Outcome:
    cause = _WHY_UNKNOWN.get(why, _WHY_UNKNOWN["told"]) + (f" ({detail})" if detail else "")
    return Outcome.unknown(f"{cause}; it may or may not have taken effect", retryable=bool(tool and not tool.guarded))


def _pending(call: Call) -> Outcome:
    needs, reason = call.permission.needs, call.permission.reason
    whom = {"user": "the user's", "admin": "an admin's", None: "a person's"}[needs]
    why = f": {reason}" if needs and reason else ""
    return Outcome.refusal("pending_approval", f"this call has not run, and waits for {whom} approval{why}")
