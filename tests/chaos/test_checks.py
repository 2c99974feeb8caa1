"""The run's own checks fail on bad evidence, and a seed gives one plan."""

import json
import math
from collections import Counter

import pytest

from tests.chaos import checks
from tests.chaos.faults import FAULTS, plan
from tests.chaos.proxy import Claim
from tests.chaos.report import Report
from tests.chaos.scene import Cutoff
from tests.support.history import History, Message

CALL = "acme", "1"
FREEZE = Cutoff("a", 100, 104)


def evidence(error=None, *, kind="guarded", at=105, claims=(), cutoffs=(FREEZE,)):
    history, name = History(commits={("calls", 0): 1}), {"tenant": "acme", "id": "1"}
    reply = name | {"final": True, "ok": error is None, "error": error}
    history.add("requests", Message("calls", 0, 0, 0, b"acme", json.dumps(name).encode(), []))
    history.add("replies", Message("replies", 0, 0, at * 1000, b"acme", json.dumps(reply).encode(), []))
    history.steps = [name | {"event": "start", "kind": "guarded"}, {"event": "span", "name": "execute_tool t"}]
    return checks.Evidence(history, {CALL: kind}, {(*CALL, "1")}, list(claims), list(cutoffs))


def failing(evidence):
    return [check.__name__ for check in checks.CHECKS if list(check(evidence))]


def claim(opened=99, closed=math.inf, worker="a", call=CALL):
    return Claim(worker, *call, opened, closed)


@pytest.mark.parametrize(
    ("held", "cutoff"),
    [
        (claim(), FREEZE),
        (claim(closed=104.5), FREEZE),
        (claim(opened=100.01), Cutoff("a", 100)),
        (claim(worker="b"), Cutoff(None, 100, 104)),
    ],
)
def test_a_call_in_flight_may_be_unknown(held, cutoff):
    assert failing(evidence("outcome_unknown", claims=[held], cutoffs=[cutoff])) == []


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"claims": [claim()], "cutoffs": []}, id="no fault"),
        pytest.param({"claims": [claim(worker="b")]}, id="on another worker"),
        pytest.param({"claims": [claim(closed=99.9)]}, id="recorded before"),
        pytest.param({"claims": [claim(opened=104.1)]}, id="claimed after"),
        pytest.param({"claims": [claim(opened=90)]}, id="left open long before"),
        pytest.param({"claims": [claim()], "at": 99}, id="unknown before"),
        pytest.param({"claims": [claim(closed=99.9), claim(call=("acme", "2"))]}, id="another call was in flight"),
    ],
)
def test_any_other_unknown_is_a_violation(options):
    assert failing(evidence("outcome_unknown", **options)) == ["unknowns_were_in_flight"]


@pytest.mark.parametrize(
    ("kind", "error", "held", "fits"),
    [
        ("guarded", "failed", claim(), False),
        ("failing guarded", None, claim(), False),
        ("idempotent", "outcome_unknown", claim(), False),
        ("retrying guarded", "failed", claim(closed=99.9), False),
        ("retrying guarded", "failed", claim(), True),
    ],
)
def test_an_outcome_must_fit_its_kind(kind, error, held, fits):
    assert failing(evidence(error, kind=kind, claims=[held])) == ([] if fits else ["outcomes_fit_their_kind"])


def test_a_start_needs_a_claim():
    assert failing(evidence()) == ["starts_were_claimed"]


def test_a_request_that_the_history_lacks_is_a_violation():
    lacking = evidence(claims=[claim()])
    lacking.names.add(("acme", "2", "2"))
    assert failing(lacking) == ["history_is_whole"]


def test_a_commit_that_stays_behind_is_a_violation():
    behind = evidence(claims=[claim()])
    behind.history.commits["calls", 0] = 0
    assert failing(behind) == ["all_is_committed"]


def test_one_violation_fails_the_report():
    violations = {"answered": [], "once": ["it ran twice"], "consistent": []}
    report = Report(7, evidence(), [], violations, 1)
    assert not report.passed
    assert all(words in str(report) for words in ("it ran twice", "FAILED", "seed 7"))


def test_a_seed_gives_one_plan_with_every_kind_of_fault():
    assert plan(1, 100, 290) == plan(1, 100, 290) != plan(2, 100, 290)
    counts = Counter(name for lane in plan(1, 100, 290).values() for _, name in lane)
    assert counts.total() == 100
    assert counts.keys() == FAULTS.keys()


def test_a_run_without_spans_fails():
    untraced = evidence(claims=[claim()])
    untraced.history.steps.pop()
    assert failing(untraced) == ["tracing_was_on"]
