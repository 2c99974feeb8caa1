"""The promises, each a checker that takes a history and yields (call id, what is wrong), in linear time."""

import json
import math
from collections import defaultdict

from pydantic import ValidationError

from toolfleet_contracts import AuditEntry, Reply

_NEVER_STARTED = {"invalid_request", "unknown_tool", "not_permitted", "conflict", "denied", "rate_limited"}


def owed(history, request):
    """What a request still lacks, or None."""
    letters = history.letters_from(request.source)
    if any(x.header("toolfleet-reason") == "invalid_request" and not x.header("toolfleet-id") for x in letters):
        return None
    if (name := request.name) is None:
        return "a dead letter"
    if not history.finals_to(name) and not any(x.header("toolfleet-reason") == "undeliverable" for x in letters):
        return "a final reply"
    return None if history.audit_of(name, "outcome") else "an audit entry"


def answered(history):
    """1. Every request has a final reply and an audit entry, or is a dead letter that names nobody to answer."""
    for request in history.requests:
        if lack := owed(history, request):
            yield request.get("id"), f"{request} lacks {lack}"


def committed_safely(history):
    """1. No offset is committed past a request that is neither answered nor waiting in the ledger."""
    for request in history.requests:
        if request.offset < history.commits.get((request.topic, request.partition), 0) and owed(history, request):
            replies = history.replies_to(request.name)
            if not any(reply.get("error") == "pending_approval" or reply.get("waiting") for reply in replies):
                yield request.get("id"), f"the commit is past {request}, which lacks {owed(history, request)}"


def once(history):
    """2. A guarded handler, or one step of it, starts again only after an attempt that had no effect."""
    doubtful = {}
    for step in history.steps:
        if step.get("kind") in ("guarded", "approved"):
            call = step["tenant"], step["id"], step.get("step")
            if step["event"] == "start":
                if call in doubtful:
                    yield step["id"], f"{step} came after {doubtful[call]}, which may have had an effect"
                doubtful[call] = step
            elif step["event"] == "no_effect":
                doubtful.pop(call, None)


def honest(history):
    """3. An ok has an effect behind it, and no definite error hides one."""
    asks, sent = _asks(history)
    effectful = {step["tool"] for step in history.steps if step.get("kind", "read") != "read"}
    first_effect, done = {}, set()
    for step in history.steps:
        if step["event"] == "effect":
            done.add(_name(step))
            first_effect.setdefault(_name(step)[:2], step)
    for reply in history.replies:
        name, error = reply.name, reply.get("error")
        if name is None or not reply.get("final") or error in ("outcome_unknown", "invalid_request"):
            continue
        effect = first_effect.get(name[:2])
        if reply.get("ok"):
            if effect is None and reply.get("tool") in effectful:
                yield name[1], f"{reply} is ok, and there was no effect"
        elif effect and len(asks.get(name, ())) == 1:
            repeats = asks[name] <= asks.get(_name(effect), set()) and sent[name] > effect["time"] * 1000
            if name in done or repeats:
                yield name[1], f"{reply} hides {effect}"


def consistent(history, first_loss=math.inf):
    """4. The definite final replies to one effectful request agree, except that Redis may have lost an ok's content.

    After `first_loss`, a request that had failed may also be told of a later request's success.
    """
    asks, _ = _asks(history)
    reads = {entry.name for entry in history.audit if entry.get("effect") == "read"}
    reads |= {_name(step) for step in history.steps if step.get("kind") == "read"}
    writes = {request.name for request in history.requests if request.get("allow_writes") is True} - reads
    summaries = {
        (e.get("tenant"), e.get("id"), e.get("summary")) for e in history.audit if e.get("status") == "success"
    }
    for name in writes:
        finals = [r for r in history.finals_to(name) if r.get("error") not in ("outcome_unknown", "invalid_request")]
        if finals and not min(finals, key=lambda reply: reply.timestamp).get("ok"):
            finals = [r for r in finals if not (r.get("ok") and r.get("replayed") and r.timestamp > first_loss * 1000)]
        if len(finals) > 1:
            whole = [r for r in finals if not _lost_its_content(r, summaries)]
            answers = {json.dumps([r.get("ok"), r.get("error"), r.get("content")], sort_keys=True) for r in whole}
            if len(whole) < len(finals) and not any(r.get("ok") for r in whole):
                answers.add("ok")
            # Requests that share a name and ask for different things may each have an answer of their own.
            if len(answers) > len(asks[name]):
                yield name[1], f"the final replies disagree: {finals}"


def _lost_its_content(reply, summaries):
    """Whether it is a truncated replay of a success, with the summary that the audit trail has of that call."""
    flags = reply.get("ok") and reply.get("replayed") and reply.get("truncated")
    return flags and reply.get("summary") and (*reply.name[:2], reply["summary"]) in summaries


def gated(history):
    """5. Whatever starts was asked for, permitted, audited and approved, and replies stay with their tenant."""
    asks, _ = _asks(history)
    asked = {(r.name, str(r.get("tool")), r.get("allow_writes") is True) for r in history.requests}
    approved = {e.name[:2] for e in history.audit if e.get("authorization") in ("user_confirmed", "admin_approved")}
    for step in history.steps:
        if step["event"] != "start":
            continue
        name, tool, read = _name(step), step["tool"], step["kind"] == "read"
        if (name, tool, True) not in asked and not (read and (name, tool, False) in asked):
            yield step["id"], f"no request permits {step}"
        elif not read and not history.audit_of(name, "proposed"):
            yield step["id"], f"no audit entry proposes {step}"
        elif step["kind"] == "approved" and name[:2] not in approved:
            yield step["id"], f"nobody approved {step}"
        elif len(asks[name]) == 1 and (errors := {r.get("error") for r in history.finals_to(name)}):  # noqa: SIM102
            if errors <= _NEVER_STARTED:
                yield step["id"], f"{step} ran though it was refused as {errors}"
    for reply in history.replies:
        content, tenant = reply.get("content"), reply.get("tenant")
        if reply.name not in asks:
            yield reply.get("id"), f"nobody asked for {reply}"
        elif reply.key != tenant.encode() or (isinstance(content, dict) and content.get("tenant", tenant) != tenant):
            yield reply.get("id"), f"{reply} has another tenant's key or result"


def well_formed(history):
    """Every reply and audit entry fits its model, and has no field that the model lacks."""
    for model, messages in ((Reply, history.replies), (AuditEntry, history.audit)):
        for message in messages:
            try:
                model.model_validate_json(message.value or b"", extra="forbid")
            except ValidationError as error:
                yield message.get("id"), f"{message} does not fit: {error}"


def unknowns_are_buried(history):
    """Every outcome_unknown has a dead letter."""
    buried = {
        (letter.header("toolfleet-tenant"), letter.header("toolfleet-id"))
        for letter in history.dead
        if letter.header("toolfleet-reason") in ("outcome_unknown", "worker_killer")
    }
    for reply in history.replies:
        if reply.get("error") == "outcome_unknown" and (reply.get("tenant"), reply.get("id")) not in buried:
            yield reply.get("id"), f"{reply} has no dead letter"


CHECKERS = (answered, committed_safely, once, honest, consistent, gated, well_formed, unknowns_are_buried)


def broken(history, excused=frozenset()):
    """Every breach, as text. `excused` holds (checker's name, call id), where None stands for every call."""
    return [
        f"{checker.__name__}: {text}"
        for checker in CHECKERS
        if (checker.__name__, None) not in excused
        for id, text in checker(history)
        if (checker.__name__, str(id)) not in excused
    ]


def keys_without_expiry(redis, namespace):
    keys = list(redis.scan_iter(f"{namespace}:*", count=10_000))
    batch = redis.pipeline(transaction=False)
    for key in keys:
        batch.pttl(key)
    return [f"the Redis key {key} never expires" for key, ttl in zip(keys, batch.execute(), strict=True) if ttl == -1]


def undeclared_errors(lines, declared):
    """Error-level log lines, and tracebacks outside the log, that hold none of the declared phrases."""
    return [
        f"a worker logged {line}"
        for line in lines
        if line.get("level") in ("error", "critical") or line.get("text", "").startswith("Traceback")
        if not any(phrase in line.get("event", line.get("text")) for phrase in declared)
    ]


def _name(step):
    return step["tenant"], step["id"], step["request_id"]


def _asks(history):
    """For each name, the different things that requests asked under it, and when the first was sent."""
    asks, sent = defaultdict(set), {}
    for request in history.requests:
        arguments = request.get("arguments") or {}
        try:
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        except (ValueError, RecursionError):
            arguments = repr(arguments)
        ask = [request.get(key) or None for key in ("tool", "user_id", "context", "allow_writes")]
        asks[request.name].add(json.dumps([ask, arguments], sort_keys=True))
        sent.setdefault(request.name, request.timestamp)
    asks.pop(None, None)
    return dict(asks), sent
