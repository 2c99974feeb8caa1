"""A tenant's quota bounds the calls that it has waiting in the ledger."""

from collections import Counter

from tests.approvals.desk import decide, park, wait_pending
from tests.faults.common import again, outcomes
from tests.support.fleet import request
from tests.support.waiting import eventually


def start(fleet, quota):
    (policy := fleet.folder / "policy.toml").write_text(f'[tenants."*"]\n{quota}')
    fleet.start_worker(policy=policy)


def first_replies(fleet, calls):
    eventually(lambda: all(fleet.history.replies_to(call.name) for call in calls), "a reply to each")
    return [fleet.history.replies_to(call.name)[0] for call in calls]


def test_calls_beyond_the_waiting_quota_are_refused_until_one_is_decided(fleet):
    start(fleet, "waiting = 3")
    calls = fleet.send_all([request("wire") for _ in range(20)])
    replies = first_replies(fleet, calls)
    assert Counter(reply["error"] for reply in replies) == {"pending_approval": 3, "rate_limited": 17}
    parked = [call for call, reply in zip(calls, replies, strict=True) if not reply["final"]]
    refused = next(call for call in calls if call not in parked)
    assert fleet.reply(refused)["retryable"]

    wait_pending(fleet, again(fleet, parked[0]))  # joining takes no place
    others = park(fleet, tenant="other")
    decide(fleet, parked[0], approve=False)
    assert outcomes(fleet, parked[:1]) == ["denied"]
    wait_pending(fleet, retry := again(fleet, refused))
    assert outcomes(fleet, [fleet.send("wire")]) == ["rate_limited"]

    for call in [*parked[1:], others, retry]:
        decide(fleet, call)
    assert outcomes(fleet, [*parked[1:], others, retry]) == ["ok"] * 4


def test_a_rate_bounds_how_fast_calls_are_parked_and_leaves_their_attempts_theirs(fleet):
    start(fleet, 'rate = 0.01\nover_limit = "refuse"')
    calls = fleet.send_all([request("wire") for _ in range(20)])
    replies = first_replies(fleet, calls)
    assert Counter(reply["error"] for reply in replies) == {"pending_approval": 1, "rate_limited": 19}

    (parked,) = [call for call, reply in zip(calls, replies, strict=True) if not reply["final"]]
    decide(fleet, parked)
    assert outcomes(fleet, [parked]) == ["ok"]
