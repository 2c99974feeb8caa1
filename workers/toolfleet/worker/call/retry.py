"""Whether to try again, and when. No I/O."""

from tenacity import BaseRetrying, RetryCallState, Retrying, wait_exponential, wait_random

from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome

_LONGEST_DELAY_SECONDS = 60
_NO_LOOP: BaseRetrying = Retrying()  # the waiting is ours: tenacity's own loop could not give up the slot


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
