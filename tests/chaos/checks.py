"""What only a chaos run can check, beside the promises. Each check takes the evidence and yields what is wrong."""

from collections import defaultdict
from dataclasses import dataclass

from tests.chaos.traffic import KINDS, LONGEST_CALL_SECONDS
from tests.support.history import History

# A claim that is older than this when a fault begins should have been recorded long since, so the fault is no excuse.
OLDEST_CLAIM_SECONDS = LONGEST_CALL_SECONDS + 3.5


@dataclass
class Evidence:
    history: History
    kinds: dict
    """The name of each call's kind."""
    names: set
    """The requests that the callers sent."""
    claims: list
    cutoffs: list


def in_flight(claims, cutoffs):
    """{call: when a fault first cut it off}. No reply, audit entry or dead letter enters into this."""
    by_worker, calls = defaultdict(list, {None: claims}), {}
    for claim in claims:
        by_worker[claim.worker].append(claim)
    for cutoff in sorted(cutoffs, key=lambda cutoff: cutoff.began):
        for claim in by_worker[cutoff.worker]:
            if cutoff.began - OLDEST_CLAIM_SECONDS < claim.opened < cutoff.ended and claim.closed > cutoff.began:
                calls.setdefault(claim.call, cutoff.began)
    return calls


def unknowns(history):
    """{call: its first outcome_unknown}, whether or not the true outcome followed."""
    replies = [reply for reply in history.replies if reply.get("error") == "outcome_unknown"]
    return {reply.name[:2]: reply for reply in sorted(replies, key=lambda reply: -reply.timestamp)}


def unknowns_were_in_flight(evidence):
    cut_off = in_flight(evidence.claims, evidence.cutoffs)
    for call, reply in unknowns(evidence.history).items():
        if call not in cut_off:
            yield f"no fault cut off the call of {reply}"
        elif reply.timestamp < int(cut_off[call] * 1000):
            yield f"{reply} came before the fault that cut its call off"


def starts_were_claimed(evidence):
    """Also shows that the proxy understands what passes through it."""
    claimed = {claim.call for claim in evidence.claims}
    for step in evidence.history.steps:
        if step["event"] == "start" and step["kind"] != "read" and (step["tenant"], step["id"]) not in claimed:
            yield f"no claim went to Redis for {step}"


def outcomes_fit_their_kind(evidence):
    """A fleet that failed every call would keep all the promises."""
    cut_off = in_flight(evidence.claims, evidence.cutoffs)
    for reply in evidence.history.replies:
        call, outcome = reply.name[:2], reply.get("error") or "ok"
        kind = KINDS[evidence.kinds[call]]
        if not reply.get("final") or (kind.guarded and outcome == "outcome_unknown"):  # the check above has those
            continue
        if outcome not in kind.outcomes and not (call in cut_off and outcome in kind.if_cut_off):
            yield f"a call of the kind {evidence.kinds[call]!r} got {reply}"


def history_is_whole(evidence):
    for name in evidence.names - {request.name for request in evidence.history.requests}:
        yield f"the request {name} was sent, and is not in the history"


def all_is_committed(evidence):
    history = evidence.history
    for place, last in {(r.topic, r.partition): r.offset for r in history.requests}.items():
        if history.commits.get(place, 0) <= last:
            yield f"the commit of {place} stands at {history.commits.get(place)}, and its last request at {last}"


def tracing_was_on(evidence):
    if not any(step["event"] == "span" and step["name"].startswith("execute_tool") for step in evidence.history.steps):
        yield "no attempt had a span"


CHECKS = (
    tracing_was_on,
    unknowns_were_in_flight,
    starts_were_claimed,
    outcomes_fit_their_kind,
    history_is_whole,
    all_is_committed,
)
