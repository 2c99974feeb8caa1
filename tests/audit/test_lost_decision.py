"""The outcome entry of an approved call whose decision Redis has lost."""

from types import SimpleNamespace

import pytest

from toolfleet.ledger.approvals import LEVELS
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.call.ledger_claim import LedgerClaim
from toolfleet.worker.output.audit import authorization
from toolfleet.worker.values import Answer, Permission


class EmptyStore:
    async def apply(self, key, operation):
        return None, None


@pytest.mark.parametrize(
    ("needs", "attempt", "said"),
    [("user", object(), "user_confirmed"), ("admin", object(), "admin_approved"), ("user", None, "blocked")],
)
async def test_only_a_delivery_that_ran_the_call_vouches_for_its_approval(needs, attempt, said):
    claim = SimpleNamespace(
        call=SimpleNamespace(delivery=SimpleNamespace(decision=None, attempt=attempt)),
        _ticket=SimpleNamespace(level_needed=LEVELS[needs], key="k", identity=("fingerprint",)),
        _claims=SimpleNamespace(ledger=SimpleNamespace(store=EmptyStore())),
    )
    answer = await LedgerClaim.with_decision(claim, Answer(Outcome.from_body(b'{"ok":true,"content":1}')))
    assert authorization(Permission(needs=needs), answer.decision) == said
