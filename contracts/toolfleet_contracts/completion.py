"""How somebody outside ends a call that waits for them, and the token that entitles them to."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from toolfleet_contracts.words import MAX_NAME_LENGTH

COMPLETE_TOOL = "toolfleet_complete"
_TOKEN = re.compile(r"([\w-]{2,1366})\.([0-9a-f]{32})\.([\w.-]{1,60})\.([0-9a-f]{32})", re.ASCII)


class Completion(BaseModel):
    """The `context` of a request for `toolfleet_complete`. Unlike arguments, that is never in the audit trail."""

    model_config = ConfigDict(strict=True, use_attribute_docstrings=True)

    token: str
    """The handler's `ctx.completion_token`."""
    result: Any = None
    """The `content` of the call's reply, if the work succeeded."""
    ref: str | None = None
    """In place of a `result` that is too large for a request: where `client.complete` has uploaded it."""
    error: Annotated[str, Field(min_length=1)] | None = None
    """What went wrong, if it failed."""
    applied: bool | None = None
    """With `error`: false if the work is known to have had no effect."""


class CompletionToken(NamedTuple):
    """As text it is safe in a URL. Only the tenant, before the first dot, is for callers to read."""

    tenant: str
    call: str
    """Its `call_key`."""
    run: str
    """Tells a call that was sent again, after it had failed, from the one before."""
    signature: str

    def __str__(self) -> str:
        tenant = urlsafe_b64encode(self.tenant.encode()).decode().rstrip("=")
        return f"{tenant}.{self.call}.{self.run}.{self.signature}"

    @classmethod
    def parse(cls, text: object) -> "CompletionToken | None":
        """None unless it has a token's form. Only a worker can tell whether it is genuine."""
        if not (parts := isinstance(text, str) and _TOKEN.fullmatch(text)):
            return None
        try:
            tenant = urlsafe_b64decode(parts[1] + "==").decode()
        except ValueError:
            return None
        token = cls(tenant, parts[2], parts[3], parts[4])
        return token if len(tenant) <= MAX_NAME_LENGTH and str(token) == text else None
