"""What the audit trail says of each call. No I/O.

Entries come in one at a time, and only calls that are still in doubt stay in memory. Whatever is repeated, out of order
or unreadable leaves more in doubt, never less.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import orjson

from toolfleet.broker import Record
from toolfleet.broker.record import header
from toolfleet.ledger.calls import member_of
from toolfleet.ledger.holds import Hold, pause_of
from toolfleet.ledger.repairs import Attempts, Ending
from toolfleet.store.results import in_place_of_preview
from toolfleet.tools.results.outcome import Outcome
from toolfleet_contracts import deadletter, jsontext
from toolfleet_contracts.audit import AuditEntry
from toolfleet_contracts.identity import fingerprint, user_digest
from toolfleet_contracts.stored import Ref

PROPOSAL_SECONDS = 10
"""The longest time from a proposal to a claim on which a handler starts."""

_STATUSES = ("success", "failure", "not_run", "unknown")
_TEXTS = ("request_id", "tool", "token", "fingerprint", "error", "summary", "approver", "user_id", "run", "completion")
_ACTIONS = (
    None,
    "release",
    "resolve",
    "reconcile",
    "retire",
    "approve",
    "deny",
    "withdraw",
    "cancel",
    "replay",
    "discard",
    "end_repair",
    "wait",
    "complete",
    "pause",
    "resume",
)
_EVERY_REPEAT = 2**31
_UNRESOLVED = (b"outcome_unknown", b"worker_killer")
_NEVER_IN_THE_LEDGER = ("invalid_request", "not_permitted")


@dataclass(slots=True)
class _Call:
    fingerprint: str
    user: str | None
    tool: str
    proposed: dict[str, int] = field(default_factory=dict)
    released: dict[str, int] = field(default_factory=dict)
    """Both hold each token's highest `repeat`, so that a release cannot close a later proposal, however they come."""
    unknown: set[str] = field(default_factory=set)
    proposed_at: int = 0
    step: dict[str, Any] | None = None
    """The last finished step."""

    def open(self) -> list[str]:
        return [token for token, repeat in self.proposed.items() if repeat > self.released.get(token, -1)]

    def end(self, token: str) -> None:
        self.proposed.pop(token, None)
        self.released.pop(token, None)
        self.unknown.discard(token)


class Trail:
    def __init__(self) -> None:
        self.unreadable = 0
        self.untokened = 0
        """Proposals of workers that name no token."""
        self.whole_since = 0
        """The time after the last entry that names no call. That entry could be about any call sent before it."""
        self.waiting: dict[tuple[str, str, str], dict[str, Any]] = {}
        """The entries of requests that were to wait in the ledger, and have no outcome."""
        self.pauses: dict[str, Hold] = {}
        """Each tool's latest pause or resume."""
        self._calls: dict[tuple[str, str], _Call] = {}

    def read(self, records: list[Record]) -> Iterator[Ending | Attempts]:
        """Yields the facts that no later entry can change. The rest stay here for `in_doubt`."""
        for record in records:
            try:
                entry = _parse(record.value or b"")
                name = entry["tenant"], entry["id"]
                if type(name[0]) is not str or type(name[1]) is not str:
                    raise TypeError
            except (ValueError, LookupError, TypeError):
                self.unreadable += 1
                self.whole_since = max(self.whole_since, record.timestamp + 1)
                continue
            if not _is_understood(entry):
                self.unreadable += 1
                yield Attempts(*name, "", None, "", ["?"], [], [])
            elif entry.get("action") in ("pause", "resume"):
                self._pause(record)
            elif entry.get("action"):
                yield from self._action(name, entry, record)
            elif entry["phase"] == "proposed":
                self._proposal(name, entry, record)
            else:
                yield from self._outcome(name, entry, record)

    def read_letters(self, records: list[Record], before: int) -> None:
        """Find older unknown outcomes in dead letters. The ledger keeps those for longer than a repair reads back."""
        for letter in records:
            headers = letter.headers
            if letter.timestamp < before and header(headers, deadletter.REASON) in _UNRESOLVED:
                names = deadletter.TENANT, deadletter.ID, deadletter.TOOL, deadletter.EFFECT
                tenant, id, tool, effect = ((header(headers, name) or b"").decode(errors="replace") for name in names)
                if id and effect != "read":
                    self._call((tenant, id), "", None, tool).unknown.add("")

    def expects_releases(self, claims_stopped: int) -> bool:
        """Whether some open token has most likely not started, so that a live worker is about to say so."""
        counts = ((len(call.open()), call.proposed_at) for call in self._calls.values())
        return any(count > 1 or (count and proposed_at >= claims_stopped) for count, proposed_at in counts)

    def in_doubt(self) -> Iterator[Attempts]:
        """The calls that are still in doubt once the whole trail is read."""
        return (_attempts(name, call) for name, call in self._calls.items())

    def _call(self, name: tuple[str, str], shown: str, user: str | None, tool: str) -> _Call:
        if (call := self._calls.get(name)) is None:
            call = self._calls[name] = _Call(shown, user, tool)
        elif call.fingerprint != shown:
            call.fingerprint, call.user = ("", None) if call.unknown or call.open() or call.step else (shown, user)
        return call

    def _proposal(self, name: tuple[str, str], entry: dict[str, Any], record: Record) -> None:
        token = entry.get("token")
        if entry.get("waiting") or (token is None and entry.get("authorization") == "blocked"):
            self._waits(name, entry, record)
        elif entry.get("effect") != "read":
            self.untokened += token is None
            token = token or f"?{entry['request_id']}"
            call = self._call(name, _fingerprint(entry, record), _user(entry), entry["tool"])
            call.proposed[token] = max(entry.get("repeat", 0), call.proposed.get(token, 0))
            call.proposed_at = record.timestamp

    def _waits(self, name: tuple[str, str], entry: dict[str, Any], record: Record) -> None:
        entry["fingerprint"] = _fingerprint(entry, record)
        entry["sent_at"] = record.timestamp
        self.waiting[*name, entry["request_id"]] = entry

    def _step(self, name: tuple[str, str], entry: dict[str, Any], record: Record) -> None:
        self._waits(name, entry, record)
        if entry.get("effect") == "read":  # it may run again from any state
            return
        call, step = self._call(name, entry["fingerprint"], _user(entry), entry["tool"]), _step_of(entry)
        assert step is not None
        call.released[step["token"]] = _EVERY_REPEAT
        call.proposed.pop(step["token"], None)
        if not (call.step and call.step["run"] == step["run"] and call.step["n"] > step["n"]):
            call.step = step

    def _completion(self, name: tuple[str, str], entry: dict[str, Any], record: Record) -> Iterator[Ending]:
        call, applied = self._calls.get(name), entry.get("applied")
        if applied is True:
            self._calls.pop(name, None)
            shown, user = (call.fingerprint, call.user) if call else ("", None)
            said = _replayed_success({"summary": f"{entry['tool']} was completed", "stored": entry.get("stored")})
            yield Ending(*name, "", shown, user, "", entry["tool"], "success", said, record.timestamp)
        elif applied is False and call and (step := call.step) and step["run"] == entry.get("run"):
            call.step = None if step["token"] in call.unknown else step  # unless it came late, an outcome follows
            call.unknown.discard(step["token"])

    def _pause(self, record: Record) -> None:
        try:
            pause = pause_of(AuditEntry.model_validate_json(record.value or b""))
        except ValueError:
            self.unreadable += 1
            return
        self.pauses[pause.name] = max(self.pauses.get(pause.name, pause), pause, key=lambda hold: hold.version)

    def _action(self, name: tuple[str, str], entry: dict[str, Any], record: Record) -> Iterator[Ending]:
        action, token, call = entry["action"], entry.get("token"), self._calls.get(name)
        if action == "release" and token and entry.get("effect") != "read":
            released = (call or self._call(name, _fingerprint(entry, record), _user(entry), entry["tool"])).released
            released[token] = max(entry.get("repeat", 0), released.get(token, 0))
        elif action == "wait":
            self._step(name, entry, record)
        elif action == "complete":
            yield from self._completion(name, entry, record)
        elif action == "resolve" and call and call.unknown and (not token or token in call.unknown):
            if entry.get("applied") is True:
                del self._calls[name]
                said = _replayed_success(
                    {"summary": "an operator resolved it as applied", "stored": entry.get("stored")}
                )
                yield Ending(*name, "", call.fingerprint, call.user, "", call.tool, "success", said, record.timestamp)
            elif entry.get("applied") is False:
                # Only what the person saw: another token may have been proposed before they spoke, and start after.
                call.end(token or "")
                call.step = call.step if call.unknown else None

    def _outcome(self, name: tuple[str, str], entry: dict[str, Any], record: Record) -> Iterator[Ending | Attempts]:
        status, token, request_id = entry["status"], entry.get("token"), entry["request_id"]
        tokened, is_read = "fingerprint" in entry, entry.get("effect") == "read"
        if not tokened and entry.get("error") in _NEVER_IN_THE_LEDGER:
            return
        if entry.get("error") == "conflict":
            if tokened:  # the other call may turn out not to have started, and this request must still not run
                shown, time = _fingerprint(entry, record), max(record.timestamp, 1)
                yield Ending(*name, "", shown, None, member_of(shown, request_id), entry["tool"], "conflict", b"", time)
            yield from self._close(name, token or f"?{request_id}")
            return
        waited = self.waiting.pop((*name, request_id), None) if self.waiting else None
        if waited and status == "failure" and (call := self._calls.get(name)) and call.step:
            call.step = None if call.step["run"] == waited.get("run") else call.step  # it was completed as harmless
        if is_read and (status == "success" or not tokened):
            return  # running it again gives the whole result
        shown, user, tool, time = _fingerprint(entry, record), _user(entry), entry["tool"], max(record.timestamp, 1)
        if status == "success":
            self._calls.pop(name, None)
            yield Ending(*name, "", shown, user, "", tool, status, _replayed_success(entry if shown else {}), time)
            return
        if tokened or status != "not_run":  # a refusal with no fingerprint may never have been in the ledger
            denied_by = entry.get("approver") if entry.get("error") == "denied" else None
            member, said = member_of(shown, request_id), _replayed_error(entry)
            yield Ending(*name, token or "", shown, user, member, tool, status, said, time, denied_by)
        if status == "unknown" and not is_read and (token is not None or not tokened):
            self._call(name, shown, user, tool).unknown.add(token or "")
        if not tokened:
            yield from self._close(name, f"?{request_id}")
        elif status != "unknown":
            yield from self._close(name, token)

    def _close(self, name: tuple[str, str], token: str | None) -> Iterator[Attempts]:
        if call := self._calls.get(name):
            if token:
                call.end(token)
            if not (call.unknown or call.open() or call.step):
                del self._calls[name]
                if call.released:
                    yield _attempts(name, call)


def _parse(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except ValueError:  # it is much faster, but refuses the largest integers that arguments may hold
        return jsontext.loads(text, jsontext.ANY_DEPTH)


def _attempts(name: tuple[str, str], call: _Call) -> Attempts:
    still_open = call.open()
    released = [token for token in call.released if token not in still_open]
    return Attempts(*name, call.fingerprint, call.user, call.tool, still_open, released, list(call.unknown), call.step)


def _step_of(entry: dict[str, Any]) -> dict[str, Any] | None:
    """None if the entry does not say all that a `wait` should."""
    try:
        ends = int(datetime.fromisoformat(entry["until"]).timestamp() * 1000)
    except (KeyError, TypeError, ValueError):
        return None
    if not (entry.get("run") and entry.get("token") and type(entry.get("step")) is int and entry.get("waiting")):
        return None
    step = {"run": entry["run"], "n": entry["step"], "token": entry["token"], "ends": ends}
    return step | {"completion": entry["completion"]} if entry.get("completion") else step


def _is_understood(entry: dict[str, Any]) -> bool:
    if entry.get("v", 1) != 1 or entry.get("phase") not in ("proposed", "outcome"):
        return False
    if entry.get("status") not in _STATUSES or type(entry.get("repeat", 0)) is not int:
        return False
    if entry.get("action") not in _ACTIONS or not isinstance(entry.get("waiting") or {}, dict):
        return False
    if entry.get("action") == "wait" and _step_of(entry) is None:
        return False
    for name in _TEXTS:
        if (value := entry.get(name)) is not None and type(value) is not str:
            return False
    return entry.get("request_id") is not None and entry.get("tool") is not None


def _fingerprint(entry: dict[str, Any], record: Record) -> str:
    """Empty if it cannot be known, which matches any call under this id."""
    if given := entry.get("fingerprint"):
        return str(given)
    if entry.get("truncated") or not isinstance(entry.get("arguments"), dict):
        return ""
    try:
        arguments = jsontext.loads(record.value or b"", jsontext.ANY_DEPTH)["arguments"]  # orjson rounds large numbers
    except jsontext.JsonError:
        return ""
    return fingerprint(entry["tool"], arguments, entry.get("user_id"), None)


def _user(entry: dict[str, Any]) -> str | None:
    return None if entry.get("truncated") else user_digest(entry.get("user_id"))


def _replayed_success(entry: dict[str, Any]) -> bytes:
    summary = entry.get("summary") or "the call succeeded"
    content = f"{summary}. Its result is lost, and the call must not be made again."
    body = {"ok": True, "content": content, "trust": "untrusted", "truncated": True, "summary": summary}
    if isinstance(stored := entry.get("stored"), dict) and (ref := Ref.parse(stored.get("ref"))):
        body |= {"content": in_place_of_preview(summary), "stored": ref.as_stored().model_dump()}
    return orjson.dumps(body)


def _replayed_error(entry: dict[str, Any]) -> bytes:
    error: Any = entry.get("error") or "failed"
    detail = f"{entry.get('summary') or error}; the rest of this reply is lost"
    ran = entry["status"] == "failure"
    kind = "other" if error == "failed" else None
    return Outcome.of_error(entry["status"], error, detail, kind=kind, attempts=1 if ran else None).body
