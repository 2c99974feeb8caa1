"""`toolfleet_status`, the built-in tool that tells a caller where its call stands. It only reads the ledger."""

from dataclasses import dataclass

import orjson

from toolfleet.ledger.failures import LedgerError, UnreadableEntry
from toolfleet.ledger.status import Found, Statuses
from toolfleet.tools import ToolContext, ToolError
from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.define.signature import Handler
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.ending import Judged
from toolfleet.worker.call import decisions
from toolfleet_contracts.status import STATUS_TOOL
from toolfleet_contracts.words import MAX_NAME_LENGTH

_SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "string", "minLength": 1, "maxLength": MAX_NAME_LENGTH}},
    "required": ["id"],
    "additionalProperties": False,
}
_UNFINISHED = {
    "parked": "pending_approval",
    "waiting": "waiting",
    "approved": "running",
    "running": "running",
    "retrying": "running",
}
_NOT_APPLIED = Outcome.of_error(
    "failure", "failed", "an operator found that the call had no effect", kind="other", retryable=True
)


@dataclass(slots=True)
class Lookup:
    statuses: Statuses
    id: str


async def _answer(ctx: ToolContext, lookup: Lookup) -> Judged:
    if not lookup.statuses.reachable:
        raise ToolError("the ledger does not answer", "transport")
    try:
        found = await lookup.statuses.find(ctx.tenant, lookup.id, ctx.user_id)
    except UnreadableEntry:
        found = None  # then nobody knows whose it is
    except LedgerError as error:
        raise ToolError("the ledger does not answer", "transport") from error
    # Encoded here, because the limits on a handler's result would cut a stored result that only just fitted them.
    body = {"ok": True, "content": _status(ctx.tenant, lookup.id, found), "trust": "untrusted"}
    return Judged(Outcome(orjson.dumps(body), "success"))


def _status(tenant: str, id: str, found: Found | None) -> dict[str, object]:
    if found is None:
        return {"state": "not_found"}
    if state := _UNFINISHED.get(found.state):
        known = {"state": state, "progress": found.update and orjson.Fragment(found.update), "auth_url": found.auth_url}
        return {name: value for name, value in known.items() if value}
    envelope = {"v": 1, "id": id, "request_id": id, "tenant": tenant, "tool": found.tool}
    start = orjson.dumps(envelope | {"final": True, "replayed": True})
    return {"state": "finished", "reply": orjson.Fragment(b"%b,%b" % (start[:-1], _outcome(found)[1:]))}


def _outcome(found: Found) -> bytes:
    if found.outcome:
        return found.outcome
    return (_NOT_APPLIED if found.state == "failed" else decisions.unknown_because(found.why_unknown, None)).body


STATUS = Tool(
    name=STATUS_TOOL,
    description="Tell where a call stands, and give its reply once it has finished.",
    effect="read",
    handler=Handler(_answer, is_async=True),
    validator=Validator(_SCHEMA),
)
