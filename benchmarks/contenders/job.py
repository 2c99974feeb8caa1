"""toolfleet's job as a user of another library would write it: the models, ledger entries and audit entries. No I/O."""

import hashlib
from datetime import UTC, datetime
from typing import Any, Literal

import orjson
from pydantic import BaseModel

RETENTION_SECONDS = 86_400

Outcome = dict[str, Any]


class Arguments(BaseModel, extra="forbid"):
    n: int


class Request(BaseModel):
    id: str
    tenant: str
    tool: Literal["work"]
    arguments: Arguments
    allow_writes: Literal[True]
    session_id: str | None = None
    user_id: str | None = None


class Call:
    def __init__(self, body: bytes) -> None:
        request = Request.model_validate_json(body)
        self.n = request.arguments.n
        self.key = f"{request.tenant}:{request.id}"
        self._fields = request.model_dump()
        self._fingerprint = hashlib.sha256(orjson.dumps([request.tool, self._fields["arguments"]])).hexdigest()

    def entry(self, outcome: Outcome | None = None) -> bytes:
        """For Redis: the claim, or with an outcome the record."""
        return orjson.dumps({"fingerprint": self._fingerprint, "outcome": outcome})

    def replay(self, entry: bytes) -> Outcome:
        """The answer when an earlier delivery has the claim."""
        earlier = orjson.loads(entry)
        if earlier["fingerprint"] != self._fingerprint:
            return {"ok": False, "error": "conflict"}
        return earlier["outcome"] or {"ok": False, "error": "outcome_unknown"}

    def audit(self, outcome: Outcome | None = None) -> bytes:
        phase = "outcome" if outcome else "proposed"
        return orjson.dumps({**self._fields, "phase": phase, "time": datetime.now(UTC), "outcome": outcome})

    def reply(self, outcome: Outcome) -> bytes:
        return orjson.dumps({"id": self._fields["id"], "tenant": self._fields["tenant"], **outcome})
