"""Steps and completions under `testing.run`, and what a repair concludes of them."""

import copy
import pickle

import pytest

from tests.worker.test_trail import FAILED, PROPOSED, UNKNOWN, read
from toolfleet import AuthRequired, Toolbox, ToolContext, ToolError
from toolfleet.ledger.repairs import Attempts
from toolfleet.testing import run
from toolfleet.worker.scheduling.breaker import FAILURES

tools = Toolbox()


async def count(ctx: ToolContext, steps: int, then: str = "return"):
    """Count to `steps`, a day apart."""
    done = (ctx.state or 0) + 1
    if done < steps:
        return ctx.resume_later(done, after=86_400)
    if then == "fail":
        raise ToolError("no such page")
    if then in ("sign_in", "throttled"):
        raise AuthRequired("https://example.com/in") if then == "sign_in" else ToolError("slow down", retry_after=900)
    if then == "copy":
        return {copy.deepcopy(ctx).completion_token, pickle.loads(pickle.dumps(ctx)).completion_token} == {
            ctx.completion_token
        }
    return ctx.wait_for_completion(timeout=86_400) if then == "wait" else done


tools.tool(name="write", effect="write")(count)
tools.tool(name="read", effect="read")(count)


@pytest.mark.parametrize(
    ("tool", "arguments", "options", "expected"),
    [
        ("write", {"steps": 5}, {}, {"content": 5, "attempts": 5}),
        ("read", {"steps": 5}, {}, {"content": 5, "attempts": 5}),
        ("read", {"steps": 1, "then": "copy"}, {}, {"content": True}),
        ("write", {"steps": 5}, {"max_steps": 2}, {"waiting": True, "final": False}),
        ("write", {"steps": 2, "then": "fail"}, {}, {"error": "outcome_unknown"}),
        ("write", {"steps": 2, "then": "sign_in"}, {}, {"waiting": True, "auth_url": "https://example.com/in"}),
        ("write", {"steps": 2, "then": "throttled"}, {}, {"waiting": True, "auth_url": None}),
        ("read", {"steps": 2, "then": "fail"}, {}, {"error": "failed"}),
        ("write", {"steps": 1, "then": "wait"}, {}, {"waiting": True, "error": "in_progress"}),
        ("write", {"steps": 2, "then": "wait"}, {"completion": None}, {"ok": True, "content": None}),
        ("write", {"steps": 1, "then": "wait"}, {"completion": ToolError("no")}, {"error": "outcome_unknown"}),
        ("write", {"steps": 1, "then": "wait"}, {"completion": ToolError("no", applied=False)}, {"error": "failed"}),
        ("read", {"steps": 1, "then": "wait"}, {"completion": ToolError("no")}, {"error": "failed"}),
    ],
)
async def test_run_steps_through_without_waiting(tool, arguments, options, expected):
    reply = await run(tools, tool, arguments, allow_writes=True, **options)
    assert {name: getattr(reply, name) for name in expected} == expected


async def test_a_finished_step_shows_the_breaker_that_the_backend_is_up():
    own = Toolbox()

    @own.tool(effect="write", breaker=True, retries=1, retry_delay=0.001, max_wait=0.1)
    async def poll(ctx: ToolContext):
        """Every other attempt fails."""
        if ctx.attempt % 2:
            raise ToolError("no line", "transport", applied=False)
        return ctx.resume_later(None) if ctx.attempt < 4 * FAILURES else "done"

    assert (await run(own, "poll", allow_writes=True)).content == "done"


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf"), 31 * 86_400, "5", None, True])
def test_a_wait_must_be_a_sensible_number(seconds):
    with pytest.raises(ValueError, match="after must be a number of seconds"):
        ToolContext(tenant="acme", id="1", request_id="1").resume_later(1, after=seconds)


WAIT = PROPOSED | {"action": "wait", "run": "A", "step": 1, "until": "2030-01-01T00:00:00Z", "waiting": {"source": ""}}
SECOND = {"token": "B", "step": 2}
COMPLETED = PROPOSED | {"action": "complete", "run": "A"}


@pytest.mark.parametrize(
    ("entries", "still_open", "step", "waits"),
    [
        ([PROPOSED, WAIT], [], 1, True),
        ([WAIT, PROPOSED], [], 1, True),
        ([PROPOSED, WAIT, PROPOSED | SECOND], ["B"], 1, True),
        ([PROPOSED, PROPOSED | SECOND, WAIT | SECOND, WAIT], [], 2, True),
        ([PROPOSED, WAIT, FAILED | {"status": "not_run", "token": None}], [], 1, False),
        ([PROPOSED, WAIT, FAILED], [], None, False),
        ([PROPOSED, WAIT, UNKNOWN], [], 1, False),
        ([PROPOSED, WAIT, UNKNOWN, COMPLETED | {"applied": True}], [], None, False),
        ([PROPOSED, WAIT | {"until": None}], ["?", "A"], None, False),
        ([WAIT | {"effect": "read"}], [], None, True),
    ],
)
def test_what_the_trail_says_of_steps(entries, still_open, step, waits):
    trail, facts = read(*entries)
    doubts = [fact for fact in facts if isinstance(fact, Attempts)]
    assert sorted(token for doubt in doubts for token in doubt.open) == still_open
    assert next((doubt.step["n"] for doubt in doubts if doubt.step), None) == step
    assert bool(trail.waiting) == waits
