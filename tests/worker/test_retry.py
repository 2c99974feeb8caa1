import math

import pytest

from toolfleet import Toolbox, ToolError
from toolfleet.tools.run.ending import Cancelled, Raised, Returned, TimedOut, outcome_of
from toolfleet.worker.call.decisions import delay_before_retry, may_retry


def tool(effect="read", retries=3, **options):
    tools = Toolbox()
    tools.add(
        "t",
        lambda ctx, arguments: None,
        input_schema={"type": "object"},
        description="A tool.",
        effect=effect,
        retries=retries,
        **options,
    )
    return tools.registry.candidates("t")[0]


@pytest.mark.parametrize(
    ("ending", "read", "idempotent", "guarded"),
    [
        (TimedOut(1, started=True), True, True, False),
        (TimedOut(1, started=False), True, True, True),
        (Raised(ToolError("reset", "transport")), True, True, False),
        (Raised(ToolError("refused", "transport", applied=False)), True, True, True),
        (Raised(ToolError("500", "backend")), False, False, False),
        (Raised(ToolError("no such order")), False, False, False),
        (Raised(KeyError()), False, False, False),
        (Cancelled(started=True), False, False, False),
        (Returned(1), False, False, False),
    ],
)
def test_only_a_passing_fault_is_retried_and_only_where_that_is_safe(ending, read, idempotent, guarded):
    tools = [tool(), tool("write", idempotent=True), tool("write"), tool(retries=0)]
    assert [may_retry(t, outcome_of(t, ending, 1, 1, 1000)) for t in tools] == [read, idempotent, guarded, False]


@pytest.mark.parametrize(
    ("first", "attempts", "least"),
    [(0.5, 1, 0.5), (0.5, 2, 1), (0.5, 4, 4), (0.5, 9, 60), (0.5, 5000, 60), (90, 3, 90)],
)
def test_delays_double_up_to_a_cap_with_jitter(first, attempts, least):
    retried = tool(retries=5000, retry_delay=first)
    delays = {delay_before_retry(retried, attempts, math.inf) for _ in range(20)}
    assert least <= min(delays) < max(delays) <= least * 1.5


def test_retries_end_with_their_number_or_the_deadline():
    assert delay_before_retry(tool(), 3, math.inf) is not None
    assert delay_before_retry(tool(), 4, math.inf) is None
    assert delay_before_retry(tool(), 1, seconds_left=0.5) is None
