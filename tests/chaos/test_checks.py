"""The run's own checks fail on bad evidence, and a seed gives one plan."""

import json
import math
from collections import Counter

import pytest

from tests.chaos import checks
from tests.chaos.completer import Completion
from tests.chaos.faults import FAULTS, plan
from tests.chaos.newer_tools import FORM, export_of, stamp_of
from tests.chaos.proxy import Claim
from tests.chaos.report import Report
from tests.chaos.scene import Cutoff, Loss
from tests.chaos.web import NOT_SENT, Told
from tests.support.history import History, Message
from tests.support.promises import consistent
from toolfleet.store.results import PREVIEW_IS_LOST
from toolfleet_contracts.identity import call_key

CALL = "acme", "1"
FREEZE = Cutoff(0, 100, 104)


def evidence(error=None, *, kind="guarded", at=105, claims=(), cutoffs=(FREEZE,), losses=(), **reply):
    history, name = History(commits={("calls", 0): 1}), {"tenant": "acme", "id": "1"}
    reply |= name | {"final": True, "ok": error is None, "error": error}
    history.add("requests", Message("calls", 0, 0, 0, b"acme", json.dumps(name).encode(), []))
    history.add("replies", Message("replies", 0, 0, at * 1000, b"acme", json.dumps(reply).encode(), []))
    history.steps = [name | {"event": "start", "kind": "guarded"}, {"event": "span", "name": "execute_tool t"}]
    losses = [Loss(began, began + 1) for began in losses]
    return checks.Evidence(history, {CALL: kind}, {(*CALL, "1")}, list(claims), list(cutoffs), losses)


def failing(evidence):
    return [check.__name__ for check in checks.CHECKS if list(check(evidence))]


def claim(opened=99, closed=math.inf, worker=0, call=CALL):
    return Claim(worker, *call, opened, closed, "w.1")


@pytest.mark.parametrize(
    ("held", "cutoff"),
    [
        (claim(), FREEZE),
        (claim(closed=104.5), FREEZE),
        (claim(opened=100.01), Cutoff(0, 100)),
        (claim(worker=1), Cutoff(None, 100, 104)),
    ],
)
def test_a_call_in_flight_may_be_unknown(held, cutoff):
    assert failing(evidence("outcome_unknown", claims=[held], cutoffs=[cutoff])) == []


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"claims": [claim()], "cutoffs": []}, id="no fault"),
        pytest.param({"claims": [claim()], "cutoffs": [], "losses": [100]}, id="only Redis lost data"),
        pytest.param({"claims": [claim()], "cutoffs": [Cutoff(0, 100, 104, True)]}, id="cut only from Kafka"),
        pytest.param({"claims": [claim(worker=1)]}, id="on another worker"),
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
    ("cutoff", "losses", "ended", "excused"),
    [
        pytest.param(Cutoff(0, 100), [102], None, True, id="killed, then a loss"),
        pytest.param(Cutoff(0, 100, 104, True), [102], 101, True, id="cut from Kafka during a loss"),
        pytest.param(Cutoff(0, 100), [], None, False, id="no loss"),
        pytest.param(Cutoff(0, 100), [106], None, False, id="unknown before the loss"),
        pytest.param(Cutoff(1, 100), [102], None, False, id="another worker was killed"),
        pytest.param(Cutoff(0, 100), [102], 98, False, id="ended before the kill"),
        pytest.param(Cutoff(0, 100, 101), [102], 101, False, id="thawed and ended before the loss"),
        pytest.param(Cutoff(0, 90, 95), [102], None, False, id="proposed after the thaw"),
        pytest.param(Cutoff(None, 100, 104), [100], None, False, id="only Redis crashed"),
    ],
)
def test_after_a_loss_an_attempt_that_kafka_has_no_end_of_may_be_unknown(cutoff, losses, ended, excused):
    found = evidence("outcome_unknown", claims=[claim(97, 97.5)], cutoffs=[cutoff], losses=losses)
    for phase, at in {"proposed": 96, "outcome": ended}.items():
        entry = json.dumps({"tenant": "acme", "id": "1", "token": "w.1", "phase": phase}).encode()
        if at:
            found.history.add("audit", Message("audit", 0, 0, at * 1000, b"acme", entry, []))
    assert failing(found) == ([] if excused else ["unknowns_were_in_flight"])


@pytest.mark.parametrize(
    ("kind", "error", "held", "fits"),
    [
        ("guarded", "failed", claim(), False),
        ("failing guarded", None, claim(), False),
        ("idempotent", "outcome_unknown", claim(), False),
        ("retrying guarded", "failed", claim(closed=99.9), False),
        ("retrying guarded", "failed", claim(), True),
        ("guarded, in doubt", "outcome_unknown", claim(closed=99.9), True),
        ("guarded, in doubt", "failed", claim(), False),
    ],
)
def test_an_outcome_must_fit_its_kind(kind, error, held, fits):
    assert failing(evidence(error, kind=kind, claims=[held])) == ([] if fits else ["outcomes_fit_their_kind"])


@pytest.mark.parametrize(
    ("losses", "replayed", "fits"),
    [([100], True, True), ([100], False, False), ([106], True, False), ([], True, False)],
)
def test_only_a_replay_after_a_loss_may_lack_its_content(losses, replayed, fits):
    truncated = evidence(claims=[claim()], losses=losses, truncated=True, replayed=replayed)
    assert failing(truncated) == ([] if fits else ["content_was_lost"])


@pytest.mark.parametrize(
    ("released", "claimed", "cutoff", "excused"),
    [
        pytest.param(97.5, None, Cutoff(0, 100), True, id="released during the repair"),
        pytest.param(95.5, None, Cutoff(0, 100), False, id="released before the loss"),
        pytest.param(97.5, 99, Cutoff(0, 100), False, id="claimed and recorded since"),
        pytest.param(97.5, None, Cutoff(1, 100), False, id="another worker was killed"),
        pytest.param(97.5, None, Cutoff(0, 100, 104, True), False, id="its worker still reached Redis"),
    ],
)
def test_a_proposal_that_a_repair_took_for_a_claim_may_be_unknown(released, claimed, cutoff, excused):
    claims = [claim(90, 90.5), *([claim(claimed, claimed + 0.1)] if claimed else [])]
    found = evidence("outcome_unknown", claims=claims, cutoffs=[cutoff], losses=[97])
    for action, at in {None: 95, "release": released}.items():
        entry = json.dumps({"tenant": "acme", "id": "1", "token": "w.1", "phase": "proposed", "action": action})
        found.history.add("audit", Message("audit", 0, 0, at * 1000, b"acme", entry.encode(), []))
    assert failing(found) == ([] if excused else ["unknowns_were_in_flight"])


@pytest.mark.parametrize(
    ("phases", "losses", "excused"),
    [
        (["proposed"], [100], True),
        (["proposed"], [], False),
        (["proposed", "outcome"], [100], False),
        (["proposed", "outcome", "proposed"], [100], True),
        (["proposed", "outcome", "proposed", "outcome"], [100], False),
    ],
)
def test_after_a_loss_a_proposal_that_the_last_release_gave_up_may_be_unknown(phases, losses, excused):
    found = evidence("outcome_unknown", claims=[claim(97, 97.5)], losses=losses)
    for phase in phases:
        entry = json.dumps({"tenant": "acme", "id": "1", "phase": phase}).encode()
        found.history.add("audit", Message("audit", 0, 0, 96_000, b"acme", entry, []))
    assert failing(found) == ([] if excused else ["unknowns_were_in_flight"])


@pytest.mark.parametrize(("of_today", "fits"), [({}, True), ({"fingerprint": "f"}, False)])
def test_only_an_approval_that_the_last_release_proposed_may_expire_at_a_repair(of_today, fits):
    found = evidence("expired", kind="denied", claims=[claim(97, 97.5)], losses=[98])
    entry = json.dumps({"tenant": "acme", "id": "1", "phase": "proposed"} | of_today).encode()
    found.history.add("audit", Message("audit", 0, 0, 96_000, b"acme", entry, []))
    assert failing(found) == ([] if fits else ["outcomes_fit_their_kind"])


@pytest.mark.parametrize(
    ("attempts", "losses", "fits"), [([1, 1], [98], True), ([1, 2], [98], False), ([1, 1], [], False)]
)
def test_retries_may_run_out_only_if_redis_lost_their_count(attempts, losses, fits):
    found = evidence("failed", kind="retrying guarded", claims=[claim(97, 97.5)], losses=losses)
    start = found.history.steps[0]
    found.history.steps[:1] = [start | {"attempt": n, "time": 97 + 5 * place} for place, n in enumerate(attempts)]
    assert failing(found) == ([] if fits else ["outcomes_fit_their_kind"])


@pytest.mark.parametrize(
    ("first_loss", "replayed", "fits"), [(106, True, True), (106, False, False), (111, True, False)]
)
def test_only_after_a_loss_may_a_request_that_failed_be_told_of_a_success(first_loss, replayed, fits):
    name, history = {"tenant": "acme", "id": "1", "request_id": "1", "final": True}, History()
    history.add("requests", Message("calls", 0, 0, 0, b"acme", json.dumps(name | {"allow_writes": True}).encode(), []))
    for at, said in {105: {"ok": False, "error": "failed"}, 110: {"ok": True, "replayed": replayed}}.items():
        history.add("replies", Message("replies", 0, at, at * 1000, b"acme", json.dumps(name | said).encode(), []))
    assert bool(list(consistent(history, first_loss))) != fits


def stepped(error, steps, **options):
    found = evidence(error, kind="stepped", claims=[claim(97, 97.5)], **options)
    start = found.history.steps[0]
    found.history.steps[:1] = [start | {"step": step, "time": 97 + place} for place, step in enumerate(steps)]
    return found


@pytest.mark.parametrize(
    ("steps", "losses", "excused"),
    [([0], [100], True), ([0], [], False), ([0], [90], False), ([0, 1, 2], [100], False)],
)
def test_a_call_that_was_between_steps_at_a_loss_may_be_unknown(steps, losses, excused):
    assert failing(stepped("outcome_unknown", steps, losses=losses)) == ([] if excused else ["unknowns_were_in_flight"])


@pytest.mark.parametrize(("steps", "fits"), [([0, 1, 2], True), ([0, 2, 1], False), ([0, 1], False)])
def test_an_ok_needs_every_step_in_order(steps, fits):
    assert failing(stepped(None, steps)) == ([] if fits else ["steps_ran_in_order"])


@pytest.mark.parametrize(
    ("verdicts", "content", "losses", "fits"),
    [
        (["taken", "used_token"], 1, [], True),
        (["taken", "used_token"], 2, [], False),
        (["taken", "taken"], 1, [], False),
        (["taken", "taken"], 2, [101], True),
        (["taken", "taken"], 2, [90], False),
        (["unknown_token", "taken"], 2, [101], False),
    ],
)
def test_only_the_first_completion_counts(verdicts, content, losses, fits):
    found = evidence(kind="completed twice", claims=[claim()], losses=losses, tool="handed_off", content=content)
    found.completions = [Completion(CALL, n, 100 + n, 100.5 + n, verdict) for n, verdict in enumerate(verdicts, 1)]
    assert failing(found) == ([] if fits else ["first_completions_counted"])


def test_a_late_completion_must_settle_its_call():
    found = evidence("outcome_unknown", kind="completed late", claims=[claim()])
    found.completions = [Completion(CALL, 1, 100, 101, "taken", asked_after=(*CALL, "1"))]
    assert failing(found) == ["first_completions_counted"]


@pytest.mark.parametrize("place", ["replies", "audit", "dead", "logs"])
def test_a_credential_may_be_nowhere(place):
    found, leak = evidence(claims=[claim()]), {"tenant": "acme", "id": "1", "detail": "planted-credential-1"}
    if place == "logs":
        found.logs = [leak]
    else:
        found.history.add(place, Message(place, 0, 1, 0, b"acme", json.dumps(leak).encode(), []))
    assert failing(found) == ["secrets_stayed_hidden"]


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
    one, again, other = (plan(seed, FAULTS, 200, 600, 0.5) for seed in (1, 1, 2))
    assert one == again != other
    counts = Counter(name for lane in one.values() for _, name in lane)
    assert (counts.total(), counts["upgrade"]) == (200, 1)
    assert counts.keys() == FAULTS.keys()


def test_no_loss_of_data_is_due_before_the_upgrade():
    names = [name for _, name in sorted(due for lane in plan(1, FAULTS, 200, 600, 0.5).values() for due in lane)]
    before = {FAULTS[name] for name in names[: names.index("upgrade")]}
    assert FAULTS["Redis restart"] in before
    assert not any(fault.needs_upgrade for fault in before)


def test_a_run_without_spans_fails():
    untraced = evidence(claims=[claim()])
    untraced.history.steps.pop()
    assert failing(untraced) == ["tracing_was_on"]


@pytest.mark.parametrize(
    ("reply", "found", "failed"),
    [
        pytest.param({}, export_of(*CALL), [], id="all is well"),
        pytest.param({}, None, ["refs_lead_to_their_results"], id="no object"),
        pytest.param({}, export_of("acme", "2"), ["refs_lead_to_their_results"], id="another call's result"),
        pytest.param({"stored": None, "losses": [100]}, None, ["refs_lead_to_their_results"], id="a repair lost it"),
        pytest.param({"content": PREVIEW_IS_LOST, "losses": [100]}, export_of(*CALL), [], id="a repair kept it"),
        pytest.param({"content": PREVIEW_IS_LOST}, export_of(*CALL), ["content_was_lost"], id="no preview, no loss"),
    ],
)
def test_a_stored_result_must_be_in_the_store(reply, found, failed):
    fields = {"tool": "exported", "content": {}, "truncated": True, "replayed": True, "stored": {"ref": "r"}} | reply
    given = evidence(kind="stored result", claims=[claim(closed=99.9)], **fields)
    given.fetch = lambda tenant, ref: found if (tenant, ref) == ("acme", "r") else None
    assert failing(given) == failed


@pytest.mark.parametrize(
    ("found", "failed"),
    [
        pytest.param(stamp_of(FORM, *CALL), [], id="all is well"),
        pytest.param(None, ["files_are_in_the_store"], id="no object"),
        pytest.param(stamp_of(FORM[:-1], *CALL), ["files_are_in_the_store"], id="made from a damaged file"),
    ],
)
def test_a_returned_file_must_be_in_the_store(found, failed):
    given = evidence(kind="with files", claims=[claim(closed=99.9)], tool="stamped", content={"ref": "r"})
    given.fetch = lambda tenant, ref: found if (tenant, ref) == ("acme", "r") else None
    assert failing(given) == failed


@pytest.mark.parametrize(
    ("told", "passes"),
    [
        pytest.param([("1", "ok")], True, id="all is well"),
        pytest.param([("2", NOT_SENT), ("1", "ok")], True, id="sent at the second try"),
        pytest.param([], False, id="no answer"),
        pytest.param([("1", "failed")], False, id="another outcome"),
        pytest.param([("2", "ok")], False, id="a request that got no reply"),
        pytest.param([("1", NOT_SENT), ("1", "ok")], False, id="sent after all"),
    ],
)
def test_a_web_server_must_pass_on_the_fleets_reply(told, passes):
    given = evidence(kind="through the gateway", claims=[claim(closed=99.9)])
    given.told = [Told((*CALL, request_id), outcome) for request_id, outcome in told]
    assert failing(given) == ([] if passes else ["web_callers_were_told_the_truth"])


@pytest.mark.parametrize("starts", [0, 1, 2])
def test_a_mounted_server_must_get_a_call_once(starts):
    given = evidence(kind="mounted in a pool", claims=[claim(closed=99.9)], tool="mounted")
    given.history.steps += [{"event": "mounted", "key": call_key(*CALL)}] * starts
    assert failing(given) == ([] if starts == 1 else ["mounted_calls_ran_once"])


@pytest.mark.parametrize(
    ("action", "closed", "passes"), [("wait", 105, True), ("wait", 99, False), ("release", 105, False)]
)
def test_an_old_claim_is_in_flight_only_while_its_step_waits_to_be_recorded(action, closed, passes):
    given = evidence("outcome_unknown", kind="stepped", claims=[claim(opened=90, closed=closed)])
    entry = {"tenant": "acme", "id": "1", "phase": "proposed", "action": action, "token": "w.1"}
    given.history.add("audit", Message("audit", 0, 0, 90_100, b"acme", json.dumps(entry).encode(), []))
    assert failing(given) == ([] if passes else ["unknowns_were_in_flight"])
