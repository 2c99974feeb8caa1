"""What a completion's request holds, and what its reply means. No I/O."""

from typing import Any, Literal

from toolfleet.errors import SetupError
from toolfleet_contracts import Reply, jsontext
from toolfleet_contracts.completion import CompletionToken

Reason = Literal["unknown_token", "used_token"]


class CompletionError(Exception):
    """The fleet did not take a completion, and sending it again will not help. `reason` says why."""

    def __init__(self, message: str, reason: Reason) -> None:
        super().__init__(message)
        self.reason = reason


def tenant_of(token: str) -> str:
    if (parsed := CompletionToken.parse(token)) is None:
        raise CompletionError("this is not a completion token; pass ctx.completion_token unchanged", "unknown_token")
    return parsed.tenant


def success(result: Any) -> dict[str, Any]:
    try:
        return {"result": jsontext.loads(jsontext.dumps_plain(result))}
    except jsontext.JsonError as error:
        raise ValueError(f"the result {error}") from None


def failure(message: str, applied: bool | None) -> dict[str, Any]:
    if not (isinstance(message, str) and message):
        raise ValueError("a failure needs a message, as text")
    if not isinstance(applied, bool | None):
        raise ValueError("applied must be True, False or None")
    return {"error": message, "applied": applied}


def error_of(reply: Reply) -> Exception:
    """For a reply that is not ok. A SetupError is temporary: Redis comes back, or a deploy replaces an old worker."""
    match reply.error:
        case "not_permitted":
            return CompletionError(reply.detail or "", "unknown_token")
        case "conflict":
            return CompletionError(reply.detail or "", "used_token")
        case "invalid_request" | "invalid_arguments":
            return ValueError(f"the completion was refused: {reply.detail}")
        case "unknown_tool":
            return SetupError("the worker that was asked is too old to take a completion; upgrade the workers")
    return SetupError(f"the fleet did not confirm the completion ({reply.detail}); send it again")
