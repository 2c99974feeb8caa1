"""Descriptors and replies as MCP puts them. No I/O."""

from collections.abc import Mapping
from typing import Any

from mcp import MCPError, types

from toolfleet.integrations.mcp.calls import McpCall
from toolfleet.integrations.mcp.mount_content import BOTH
from toolfleet.integrations.mcp.resources import links_in
from toolfleet.integrations.mcp.tickets import ticket_for
from toolfleet_contracts import Reply, ToolDescriptor, jsontext
from toolfleet_contracts.stored import READ_TOOL
from toolfleet_contracts.trust import is_whole, text_for_model
from toolfleet_contracts.words import MAX_NAME_LENGTH

KEY = "toolfleet/id"
REPLY = "toolfleet/reply"
TICKET = "toolfleet/ticket"
_REPLY_FIELDS = {"final", "ok", "error", "retryable", "retry_after_ms", "replayed", "truncated", "trust", "waiting"}

WAIT_TOOL = types.Tool(
    name="toolfleet_wait",
    description="Wait for the result of an earlier call that answered 'Not finished' with a ticket. Runs nothing.",
    input_schema={
        "type": "object",
        "properties": {"ticket": {"type": "string", "description": "From that call's answer."}},
        "required": ["ticket"],
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(
        read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False
    ),
)
UNKNOWN_TICKET = (
    "Error. This ticket is not known here: check it. The call that you mean may have happened, or may yet happen. "
    "If you cannot find its ticket, tell the user, and do not make the call anew."
)
_NOT_FOUND = (
    "Not finished, as far as is known. The fleet has no record of this call: it is still queued, or it ended so long "
    "ago that it was forgotten. Do not make it anew. If this answer stays the same, tell the user."
)
_NO_REPLY = "Not finished. No reply has come yet: the call may have run, or may still run. Do not make it anew."
_NOT_SENT = "Error. This request could not be sent, so it ran nothing. Tell the user; the server's log has the cause."


def key_of(meta: Mapping[str, Any] | None) -> str | None:
    key = (meta or {}).get(KEY)
    if key is None or (isinstance(key, str) and 0 < len(key) <= MAX_NAME_LENGTH):
        return key
    # Going on without it would drop the protection that the client asked for.
    raise MCPError(types.INVALID_PARAMS, f'_meta["{KEY}"] must be text of 1 to {MAX_NAME_LENGTH} characters')


def tool_of(tool: ToolDescriptor) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.input_schema | {"type": "object"},
        output_schema=output_schema_of(tool),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.effect == "read",
            destructive_hint=tool.effect != "read",  # false would promise that the tool only adds
            idempotent_hint=tool.effect == "read" or tool.idempotent,
            open_world_hint=None if tool.effect == "read" else tool.effect != "write",
        ),
        _meta={"toolfleet/effect": tool.effect, "toolfleet/version": tool.version},
    )


def output_schema_of(tool: ToolDescriptor) -> dict[str, Any] | None:
    # Clients raise on a result that does not fit, as a truncated one would not. That must never hide a done effect.
    schema = tool.output_schema
    return schema if tool.effect == "read" and schema and schema.get("type") == "object" else None


def result_of(
    call: McpCall, reply: Reply | None, listed: ToolDescriptor | None, max_chars: int | None
) -> types.CallToolResult:
    """What is known of a call by now. `listed` is its tool, if a client may hold the result to that one's schema."""
    facts = {"final": call.rejected, "ok": False} if reply is None else reply.model_dump(include=_REPLY_FIELDS)
    facts |= {"auth_url": reply.auth_url} if reply and reply.auth_url else {}
    meta = {KEY: call.key, REPLY: {"id": call.id, "request_id": call.request_id} | facts}
    if call.rejected:
        return error(_NOT_SENT, meta)
    if reply is None or not reply.final:
        ticket = ticket_for(call.caller, call.key, call.request_id)
        text = f'{_unfinished(call)}\nTo get its result, call {WAIT_TOOL.name} with {{"ticket": "{ticket}"}}.'
        return error(text, meta | {TICKET: ticket})
    images = [types.ImageContent(data=image.data, mime_type=image.media_type) for image in reply.images]
    said = types.TextContent(text=text_for_model(reply, max_chars))
    result = types.CallToolResult(content=[said, *images, *links_in(reply)], _meta=meta)
    if reply.ok and isinstance(reply.content, dict) and is_whole(reply) and not is_cut(reply, max_chars):
        # A mounted tool's output schema describes its structured content, and not the text beside it.
        inner = reply.content[BOTH[0]] if tuple(reply.content) == BOTH else None
        result.structured_content = inner if isinstance(inner, dict) else reply.content
    else:
        result.is_error = not reply.ok or bool(listed and output_schema_of(listed))
    return result


def is_cut(reply: Reply, max_chars: int | None) -> bool:
    """A result past `max_chars` gets no structured content, since some clients give that to their model whole."""
    return bool(max_chars and reply.tool != READ_TOOL and len(jsontext.dumps(reply.content).decode()) > max_chars)


def _unfinished(call: McpCall) -> str:
    if call.reply is None:
        return _NOT_FOUND if call.not_found else _NO_REPLY
    text = text_for_model(call.reply)
    return text if call.reply.waiting else f"{text}\nIf it was approved just now, it is running."


def error(text: str, meta: dict[str, Any] | None = None) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True, _meta=meta)
