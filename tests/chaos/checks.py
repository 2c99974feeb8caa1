"""What only a chaos run can check, beside the promises. Each check takes the evidence and yields what is wrong."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.chaos.newer_tools import FORM, PLANTED, STEPS, export_of, stamp_of
from tests.chaos.proxy import Claim
from tests.chaos.traffic import KINDS, LONGEST_CALL_SECONDS
from tests.chaos.web import NOT_SENT
from tests.support.history import History
from toolfleet.store.results import PREVIEW_IS_LOST
from toolfleet_contracts.identity import call_key

# A claim that is older than this when a fault begins should have been recorded long since, so the fault is no excuse.
OLDEST_CLAIM_SECONDS = LONGEST_CALL_SECONDS + 3.5
# An audit entry has the time at which it was made. One made this shortly before a fault may not have reached Kafka.
WRITE_SECONDS = 1


@dataclass
class Evidence:
    history: History
    kinds: dict
    """The name of each call's kind."""
    names: set
    """The requests that the callers sent."""
    claims: list
    cutoffs: list
    losses: list
    completions: list = field(default_factory=list)
    told: list = field(default_factory=list)
    """What the gateway and the MCP server said to their callers."""
    logs: list = field(default_factory=list)
    """The lines of all workers."""
    fetch: Callable = lambda tenant, ref: None
    """Reads the store as it is at the end."""

    @property
    def replies(self):
        """Without those to completions."""
        return [reply for reply in self.history.replies if reply.name[:2] in self.kinds]


def in_flight(evidence):
    """{call: from when a fault excuses an unknown outcome}. What the call was told does not enter into this."""
    ways = _claims_cut_off, _proposals_cut_off, _rebuilt_claims_cut_off, _states_lost, _left_open
    found = [pair for way in ways for pair in way(evidence)]
    return dict(sorted(found, key=lambda pair: -pair[1]))


def _left_open(evidence):
    """The last release proposes a delivery once, however long before it starts, and says nothing if it gives it up.

    A request that was answered may be delivered again, so only an outcome that follows a proposal ends it.
    """
    repair, ended = first_repair(evidence), {}
    for entry in evidence.history.audit if repair < math.inf else ():
        if "fingerprint" in entry.fields or entry.get("token") or entry.get("action"):
            continue
        if entry.get("phase") == "proposed":
            ended[entry.name] = math.inf
        elif entry.name in ended:
            ended[entry.name] = entry.timestamp / 1000
    yield from ((name[:2], repair) for name, at in ended.items() if at > repair - WRITE_SECONDS)


def _redis_down(evidence):
    return [cutoff for cutoff in evidence.cutoffs if cutoff.worker is None and not cutoff.only_from_kafka]


def first_repair(evidence):
    return min((fault.began for fault in (*evidence.losses, *_redis_down(evidence))), default=math.inf)


def _states_lost(evidence):
    """Only Redis has the state between two steps."""
    first, last = {}, {}
    for step in evidence.history.steps:
        if step["event"] == "start" and step.get("step") in (0, STEPS - 1):
            (last if step["step"] else first).setdefault((step["tenant"], step["id"]), step["time"])
    for loss in evidence.losses:
        for call, started in first.items():
            if started < loss.ended and last.get(call, math.inf) > loss.began:
                yield call, loss.began


def _claims_cut_off(evidence):
    """A step's claim stays open until Kafka has its `wait` entry and any repair is over, so it may be of any age."""
    claims = _by_worker(evidence.claims)
    of_steps = {entry.get("token") for entry in evidence.history.audit if entry.get("action") == "wait"}
    for cutoff in evidence.cutoffs:
        for claim in () if cutoff.only_from_kafka else claims[cutoff.worker]:
            young = claim.opened > cutoff.began - OLDEST_CLAIM_SECONDS
            if (young or claim.token in of_steps) and claim.opened < cutoff.ended and claim.closed > cutoff.began:
                yield claim.call, cutoff.began


def _proposals_cut_off(evidence):
    """A repair knows only what Kafka has. So it must doubt an attempt whose worker could not say how it ended."""
    redis_down, repair = _redis_down(evidence), first_repair(evidence)
    proposals = _by_worker(_proposals(evidence))
    for cutoff in evidence.cutoffs:
        for proposal in () if cutoff in redis_down else proposals[cutoff.worker]:
            if proposal.opened < cutoff.ended and proposal.closed > cutoff.began - WRITE_SECONDS:  # noqa: SIM102
                if repair < max(proposal.closed, cutoff.ended):
                    yield proposal.call, max(cutoff.began, repair)


def _rebuilt_claims_cut_off(evidence):
    """A repair makes a claim of a proposal whose release it misses. That stands until the worker comes to the call."""
    repairs, claims = (*evidence.losses, *_redis_down(evidence)), defaultdict(list)
    for claim in evidence.claims:
        claims[claim.call].append(claim.opened)
    for proposal in _proposals(evidence):
        opened, closed = proposal.opened - WRITE_SECONDS, proposal.closed + WRITE_SECONDS
        if began := min((one.began for one in repairs if opened < one.ended and closed > one.began), default=None):
            claimed = min((at for at in claims[proposal.call] if at > proposal.opened), default=math.inf)
            for cutoff in evidence.cutoffs:
                own = cutoff.worker is not None and cutoff.worker == proposal.worker and not cutoff.only_from_kafka
                if own and max(began, proposal.opened) < cutoff.began < claimed:
                    yield proposal.call, cutoff.began


def _proposals(evidence):
    """Each attempt, from its `proposed` entry to the entry that ends it. A token begins with its worker's name."""
    workers = {claim.token.partition(".")[0]: claim.worker for claim in evidence.claims}
    attempts = {}
    for entry in sorted(evidence.history.audit, key=lambda entry: entry.timestamp):
        token, at = entry.get("token"), entry.timestamp / 1000
        if token and entry["phase"] == "proposed" and not entry.get("action"):
            worker = workers.get(token.partition(".")[0])
            attempts.setdefault(token, Claim(worker, *entry.name[:2], at)).closed = math.inf
        elif token in attempts:
            attempts[token].closed = min(attempts[token].closed, at)
    return list(attempts.values())


def _by_worker(claims):
    by_worker = defaultdict(list)
    for claim in claims:
        by_worker[claim.worker].append(claim)
    by_worker[None] = claims
    return by_worker


def unknowns(evidence):
    """{call: its first outcome_unknown}, whether or not the true outcome followed, unless its tool ends that way."""
    replies = [reply for reply in evidence.replies if reply.get("error") == "outcome_unknown"]
    replies = [reply for reply in replies if "outcome_unknown" not in KINDS[evidence.kinds[reply.name[:2]]].outcomes]
    return {reply.name[:2]: reply for reply in sorted(replies, key=lambda reply: -reply.timestamp)}


def unknowns_were_in_flight(evidence):
    cut_off = in_flight(evidence)
    for call, reply in unknowns(evidence).items():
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
    cut_off, counted_anew, left_open = in_flight(evidence), _counted_anew(evidence), dict(_left_open(evidence))
    for reply in evidence.replies:
        call, outcome = reply.name[:2], reply.get("error") or "ok"
        kind = KINDS[evidence.kinds[call]]
        if not reply.get("final") or (kind.guarded and outcome == "outcome_unknown"):  # the check above has those
            continue
        if outcome == "failed" and call in counted_anew and "fail_times" in kind.script:
            continue
        if outcome == "expired" and call in left_open and kind.tool in ("wire", "email"):
            continue  # the last release's entry does not say where the request is, so it cannot wait again
        if outcome not in kind.outcomes and not (call in cut_off and outcome in kind.if_cut_off):
            yield f"a call of the kind {evidence.kinds[call]!r} got {reply}"


def _counted_anew(evidence):
    """The calls whose count of attempts Redis has lost. A script that fails by that count then fails more often."""
    first, found = {}, set()
    for step in evidence.history.steps:
        if step["event"] == "start" and step["kind"] != "read" and "attempt" in step:
            before = first.setdefault((step["tenant"], step["id"], step["attempt"]), step)
            if before is not step and any(x.began < step["time"] and x.ended > before["time"] for x in evidence.losses):
                found.add((step["tenant"], step["id"]))
    return found


def content_was_lost(evidence):
    """No result in the run is cut, so only a loss of data in Redis can take its content, or its preview."""
    first_loss = min((loss.began for loss in evidence.losses), default=math.inf)
    for reply in evidence.history.replies:
        lacks = PREVIEW_IS_LOST in str(reply["content"]) if reply.get("stored") else reply.get("truncated")
        if lacks and not (reply.get("replayed") and reply.timestamp > first_loss * 1000):
            yield f"{reply} lacks its content, and is no replay after a loss"


def refs_lead_to_their_results(evidence):
    """Even after a loss of data in Redis, each success of a large call names an object with that call's result."""
    seen = set()
    for message in (*evidence.replies, *evidence.history.audit):
        if stored := message.get("stored"):
            call, ref = message.name[:2], stored["ref"]
            if (call, ref) not in seen and (found := evidence.fetch(call[0], ref)) != export_of(*call):
                yield f"the ref in {message} leads to {str(found)[:200]}"
            seen.add((call, ref))
        elif message.get("ok") and message.get("tool") == "exported":
            yield f"{message} has no ref"


def files_are_in_the_store(evidence):
    """Each file that a call returned is there, and was made from the file that it was given."""
    for reply in evidence.replies:
        if reply.get("tool") == "stamped" and reply.get("ok") and not reply.get("truncated"):
            call = reply.name[:2]
            if (found := evidence.fetch(call[0], reply["content"]["ref"])) != stamp_of(FORM, *call):
                yield f"the file in {reply} is {str(found)[-200:]}"


def steps_ran_in_order(evidence):
    """That none ran twice is the checker `once`'s to say."""
    started = defaultdict(set)
    for step in evidence.history.steps:
        if step["event"] == "start" and "step" in step:
            if step["step"] > len(seen := started[step["tenant"], step["id"]]):
                yield f"{step} came before an earlier step"
            seen.add(step["step"])
    for reply in evidence.replies:
        if reply.get("ok") and len(started.get(reply.name[:2], range(STEPS))) < STEPS:
            yield f"{reply} is ok, though a step never started"


def first_completions_counted(evidence):
    """Only after a loss may a second be taken, or the first find that its own earlier try has used the token."""
    first, counted = {}, defaultdict(set)
    for completion in evidence.completions:
        call, earlier = completion.call, first.setdefault(completion.call, completion)
        lost = any(loss.ended > earlier.sent for loss in evidence.losses if loss.began < completion.answered)
        expected = {"used_token", "taken"} if lost else {"taken"} if completion is earlier else {"used_token"}
        if completion.verdict not in expected:
            yield f"{completion} should have been {' or '.join(expected)}"
        if completion.verdict == "taken" or lost:
            counted[call].add(completion.number)
        if completion.asked_after and not all(r.get("ok") for r in evidence.history.finals_to(completion.asked_after)):
            yield f"{completion} did not settle its call"
    for reply in evidence.replies:
        if reply.get("tool") == "handed_off" and reply.get("ok") and not reply.get("truncated"):  # noqa: SIM102
            if reply["content"] not in counted[reply.name[:2]]:
                yield f"{reply} has the result of no completion that was taken"


def web_callers_were_told_the_truth(evidence):
    history, answered = evidence.history, set()
    sent = {request.name for request in history.requests}
    for told in evidence.told:
        if told.outcome == NOT_SENT:
            if told.name in sent:
                yield f"{told}, and the request reached Kafka"
            continue
        answered.add(told.name[:2])
        if told.outcome not in {reply.get("error") or "ok" for reply in history.finals_to(told.name)}:
            yield f"{told}, which no final reply says"
    for call, kind in evidence.kinds.items():
        if KINDS[kind].route and call not in answered:
            yield f"the caller of {call}, {kind}, got no final answer"


def mounted_calls_ran_once(evidence):
    """The server does not know a call's request, which the checkers `once` and `honest` need."""
    starts = Counter(step["key"] for step in evidence.history.steps if step["event"] == "mounted")
    yield from (f"the mounted server got the key {key} {count} times" for key, count in starts.items() if count > 1)
    for reply in evidence.replies:
        if reply.get("tool") == "mounted" and reply.get("ok") and call_key(*reply.name[:2]) not in starts:
            yield f"{reply} is ok, and the mounted server never got it"


def secrets_stayed_hidden(evidence):
    """A secret argument is in its request, and so in that request's dead letter. A credential is nowhere."""
    history, planted = evidence.history, PLANTED.encode()
    yield from (f"{shown} has a secret" for shown in (*history.replies, *history.audit) if planted in shown.value)
    for letter in history.dead:
        if planted + b"credential" in letter.value or PLANTED in str(letter.headers):
            yield f"{letter} has a secret"
    yield from (f"a worker logged {line}" for line in evidence.logs if PLANTED in str(line))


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
    content_was_lost,
    refs_lead_to_their_results,
    files_are_in_the_store,
    steps_ran_in_order,
    first_completions_counted,
    web_callers_were_told_the_truth,
    mounted_calls_ran_once,
    secrets_stayed_hidden,
    history_is_whole,
    all_is_committed,
)
