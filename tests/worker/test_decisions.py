"""What follows from an attempt's end and from the ledger's response, with no loop and no servers."""

import pytest

from tests.worker.test_retry import tool
from toolfleet import ToolError
from toolfleet.broker import Record
from toolfleet.ledger.approvals import Decision
from toolfleet.ledger.calls import RECORDED, Response
from toolfleet.tools.run.ending import Cancelled, Raised, Returned, TimedOut, outcome_of
from toolfleet.worker.call import decisions
from toolfleet.worker.delivery import CANCELLED, EXPIRED, Abandoned, Delivery
from toolfleet.worker.output.audit import authorization
from toolfleet.worker.output.outbox import letter_with
from toolfleet.worker.values import Answer, Call, Permission
from toolfleet_contracts import Request

READ, IDEMPOTENT, GUARDED = tool(retries=1), tool("write", 1, idempotent=True), tool("write", 1)
OK, TIMEOUT, CRASH = Returned(1), TimedOut(1, started=True), Raised(KeyError())
NO, UNREACHABLE = Raised(ToolError("no")), Raised(ToolError("down", "transport", applied=False))


def delivery(**fields):
    return Delivery(Record("calls", 0, 0, 0, None, b"", ()), Request(id="1", tenant="acme", tool="t"), **fields)


def call(tool, **fields):
    return Call(delivery(**fields), None, None, tool, None, None, Permission(), True, "", "", b"")


def after(tool, *endings, **fields):
    attempt = None
    for ending in endings:
        attempt = decisions.after_attempt(tool, delivery(**fields), outcome_of(tool, ending, 1, 0, 1000), attempt)
    return attempt


@pytest.mark.parametrize(
    ("tool", "endings", "error", "retries", "letter_first"),
    [
        (GUARDED, [OK], None, False, None),
        (GUARDED, [NO], "failed", False, None),
        (GUARDED, [TIMEOUT], "outcome_unknown", False, None),
        (GUARDED, [CRASH], "outcome_unknown", False, None),
        (GUARDED, [UNREACHABLE], "failed", True, None),
        (GUARDED, [UNREACHABLE, UNREACHABLE], "failed", False, "retries_exhausted"),
        (IDEMPOTENT, [TIMEOUT], "outcome_unknown", True, None),
        (IDEMPOTENT, [TIMEOUT, OK], None, False, None),
        (IDEMPOTENT, [TIMEOUT, NO], "outcome_unknown", False, None),
        (IDEMPOTENT, [TIMEOUT, UNREACHABLE], "outcome_unknown", False, None),
        (READ, [TIMEOUT, NO], "failed", False, None),
        (READ, [CRASH], "failed", False, "exception"),
    ],
)
def test_what_follows_an_attempt(tool, endings, error, retries, letter_first):
    attempt = after(tool, *endings)
    assert (attempt.outcome.error, attempt.retry_in is not None) == (error, retries)
    assert (attempt.number, decisions.letter_before_record(attempt)) == (len(endings), letter_first)


def test_a_cancelled_call_is_not_retried():
    assert after(READ, TIMEOUT, cancelled=True).retry_in is None


def test_the_end_of_a_drain_passes_on_all_but_a_guarded_call_that_had_started():
    assert after(GUARDED, Cancelled(started=True), evicted=True).outcome.error == "outcome_unknown"
    for cut_short, started, in_doubt in [(READ, True, False), (IDEMPOTENT, True, True), (GUARDED, False, False)]:
        with pytest.raises(Abandoned) as raised:
            after(cut_short, Cancelled(started), evicted=True)
        assert raised.value.may_have_applied is in_doubt


@pytest.mark.parametrize(
    ("endings", "refusal", "error"),
    [
        ([], EXPIRED, "expired"),
        ([UNREACHABLE], EXPIRED, "failed"),
        ([UNREACHABLE], CANCELLED, "cancelled"),
        ([TIMEOUT], EXPIRED, "outcome_unknown"),
        ([TIMEOUT], CANCELLED, "outcome_unknown"),
    ],
)
def test_a_refused_retry_hides_no_earlier_attempt(endings, refusal, error):
    assert decisions.instead_of_attempt(call(IDEMPOTENT), refusal, after(IDEMPOTENT, *endings)).error == error


def test_the_ledgers_word_goes_before_the_deliverys_own():
    done, failed = after(GUARDED, OK), after(GUARDED, NO)
    replay = decisions.answer_to(call(GUARDED), Response("answer", done.outcome.body), EXPIRED, failed, None)
    assert (replay.outcome.status, replay.replayed) == ("success", True)
    assert decisions.answer_to(call(GUARDED), RECORDED, EXPIRED, failed, None) == Answer(EXPIRED)
    assert decisions.answer_to(call(GUARDED), RECORDED, None, failed, None) == Answer(failed.outcome)
    for each in (GUARDED, IDEMPOTENT):
        answer = decisions.answer_to(call(each), Response("unknown", why="lapsed"), None, None, None)
        assert (answer.outcome.retryable, letter_with(answer)) == (each is IDEMPOTENT, "outcome_unknown")
    with pytest.raises(ValueError, match="no answer"):
        decisions.answer_to(call(GUARDED), Response("a later release's"), None, done, None)


def test_a_call_that_is_set_aside_says_so_in_its_letter_whatever_its_outcome():
    killer = decisions.after_attempt(IDEMPOTENT, delivery(), decisions.KILLER, None)
    for response in (RECORDED, Response("unknown", why="earlier")):
        assert letter_with(decisions.answer_to(call(IDEMPOTENT), response, None, killer, None)) == "worker_killer"


@pytest.mark.parametrize(
    ("permission", "level", "expected"),
    [
        (Permission(), None, "automatic"),
        (Permission(EXPIRED), 2, "blocked"),
        (Permission(needs="user"), None, "blocked"),
        (Permission(needs="user"), 0, "blocked"),
        (Permission(needs="user"), 1, "user_confirmed"),
        (Permission(needs="admin"), 1, "blocked"),
        (Permission(needs="user"), 2, "admin_approved"),
    ],
)
def test_who_allowed_a_call(permission, level, expected):
    assert authorization(permission, None if level is None else Decision(level, "ops", None)) == expected


def test_after_steps_a_reply_is_a_replay_only_if_it_lacks_its_content():
    whole, lacking = b'{"ok":true,"content":1}', b'{"ok":true,"content":"lost","truncated":true}'
    stepped = call(GUARDED)
    stepped.delivery.under_way = True
    answers = [decisions.answer_to(stepped, Response("answer", body), None, None, None) for body in (whole, lacking)]
    assert [answer.replayed for answer in answers] == [False, True]
