"""What a mounted server's names, hints, results and failures mean for us. No I/O."""

import hashlib
import re

import httpx2
import mcp_types as types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from toolfleet.integrations.mcp import mount_content
from toolfleet.tools.define.tool import RESERVED_PREFIX, Options
from toolfleet.tools.errors import ToolError
from toolfleet.tools.output import ToolOutput
from toolfleet_contracts import jsontext

_LONGEST_NAME = 48  # of the 64 that providers take; the rest is for a prefix


def local_name(name: str) -> str:
    """A name that providers accept. It depends on no other tool, so it never comes to mean another."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if not re.match(r"[A-Za-z_]", plain) or plain.startswith(RESERVED_PREFIX):
        plain = f"_{plain}"
    if plain == name and len(name) <= 64:
        return name
    return f"{plain[: _LONGEST_NAME - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def hinted(hints: types.ToolAnnotations | None) -> Options:
    """The options that trusted annotations give. A hint that is left out has MCP's cautious default."""
    if hints is None or not hints.model_dump(exclude_none=True, exclude={"title"}):
        return {"effect": "external"}
    if hints.read_only_hint:
        return {"effect": "read"}
    idempotent = bool(hints.idempotent_hint)
    if hints.destructive_hint is not False:
        return {"effect": "irreversible", "idempotent": idempotent}
    return {"effect": "write" if hints.open_world_hint is False else "external", "idempotent": idempotent}


def output_of(result: types.Result, errors_have_no_effect: bool) -> ToolOutput:
    """Raises ToolError unless the tool succeeded."""
    if not isinstance(result, types.CallToolResult):
        raise ToolError("the MCP server asked for more input, which a mounted tool cannot give", "backend")
    if not result.is_error:
        return mount_content.output_of(result)
    content = mount_content.output_of(result).content
    message = content if isinstance(content, str) else jsontext.dumps(content).decode()
    applied = False if errors_have_no_effect else None
    raise ToolError(message or "the MCP server reported an error, with no text", "backend", applied=applied)


def failure_of(error: Exception, errors_have_no_effect: bool) -> ToolError:
    """A call that got no result. It had no effect only if the server cannot have started it."""
    if isinstance(error, ConnectionClosedError):
        # A failed connect is also the cause when the SDK could not resume a response that had begun.
        unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        if unsent and error.message.startswith("HTTP request failed"):
            return not_sent()
        return ToolError("the connection to the MCP server ended during the call", "transport")
    if not isinstance(error, MCPError):
        return ToolError("the MCP server's answer could not be read", "backend")
    if isinstance(error, SessionNotFoundError) or error.code == types.HEADER_MISMATCH:
        return ToolError("the MCP server has restarted or changed; try again", "transport", applied=False)
    # The other codes also stand for a gateway's 504 and for a garbled result, which are not the server's word.
    refused = errors_have_no_effect and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
    return ToolError(f"the MCP server answered: {error.message}", "backend", applied=False if refused else None)


def not_sent() -> ToolError:
    return ToolError("the MCP server is down, and the call was not sent; try again", "transport", applied=False)
