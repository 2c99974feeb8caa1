"""A kept read is in doubt about nothing, and hides no doubt about an effect."""

import pytest

from toolfleet.tools.results.outcome import Outcome

FAILED, EXPIRED = Outcome.failure("backend", "no"), Outcome.refusal("expired", "late")


def read(bench, request_id="r", fingerprint="A", **options):
    ticket = bench.ticket(request_id, fingerprint, idempotent=True, **options)
    ticket.keep = True
    ticket.mark_as_read()
    return ticket


@pytest.mark.parametrize("sent_at", [None, 1])
@pytest.mark.parametrize("fault", ["lapse", "wipe"])
@pytest.mark.parametrize("refused", [False, True])
def test_a_read_that_was_cut_off_may_fail_or_be_refused(bench, sent_at, fault, refused):
    first, second = read(bench, sent_at=sent_at), read(bench, sent_at=sent_at)
    assert bench.do(bench.ledger.claim, first).kind == "run"
    assert bench.do(bench.ledger.claim, second).kind == "wait"
    getattr(bench, fault)()
    bench.ledger.next_attempt(second)
    if refused:
        assert bench.do(bench.ledger.claim, second, EXPIRED).kind == "recorded"
    else:
        assert bench.do(bench.ledger.claim, second).kind == "run"
        assert bench.do(bench.ledger.record, second, second.token, FAILED).kind == "recorded"
    assert (bench.entry()["s"], bench.entry()["o"]) == ("failed", (EXPIRED if refused else FAILED).body.decode())


def test_an_old_read_under_another_calls_id_is_a_conflict(bench):
    bench.do(bench.ledger.claim, bench.ticket("w", "B"))
    assert bench.do(bench.ledger.claim, read(bench, sent_at=1)).kind == "conflict"


def test_a_write_that_was_cut_off_stays_in_doubt_when_its_tool_has_become_a_read(bench):
    bench.do(bench.ledger.claim, bench.ticket("w"))
    for _ in range(2):
        bench.lapse()
        assert bench.do(bench.ledger.claim, ticket := read(bench)).kind == "run"
    assert bench.do(bench.ledger.record, ticket, ticket.token, FAILED).kind == "unknown"
