"""Descriptors and replies as MCP puts them. No I/O."""

from collections.abc import Mapping
from typing import Any

from mcp import MCPError, types

from toolfleet.integrations.mcp.calls import McpCall
from toolfleet_contracts import ToolDescriptor
from toolfleet_contracts.trust import text_for_model
from toolfleet_contracts.words import MAX_NAME_LENGTH

KEY = "toolfleet/id"
REPLY = "toolfleet/reply"
TICKET = "toolfleet/ticket"
_REPLY_FIELDS = {"final", "ok", "error", "retryable", "retry_after_ms", "replayed", "truncated", "trust"}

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
    "Error. This ticket is not known here: check it. If it is right, this server has forgotten it, and the call may "
    "have happened or may yet happen. Tell the user, and do not make the call anew."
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
            destructive_hint=tool.effect == "irreversible",
            idempotent_hint=tool.effect == "read" or tool.idempotent,
            open_world_hint=None if tool.effect == "read" else tool.effect != "write",
        ),
        _meta={"toolfleet/effect": tool.effect, "toolfleet/version": tool.version},
    )


def output_schema_of(tool: ToolDescriptor) -> dict[str, Any] | None:
    # Clients raise on a result that does not fit, as a truncated one would not. That must never hide a done effect.
    schema = tool.output_schema
    return schema if tool.effect == "read" and schema and schema.get("type") == "object" else None


def result_of(call: McpCall, listed: ToolDescriptor | None, *, can_wait: bool) -> types.CallToolResult:
    """What is known of a call by now. `listed` is its tool, if a client may hold the result to that one's schema."""
    reply = call.reply
    facts = {"final": call.rejected, "ok": False} if reply is None else reply.model_dump(include=_REPLY_FIELDS)
    meta = {KEY: call.key, REPLY: {"id": call.id, "request_id": call.request_id} | facts}
    if call.rejected:
        return error(_NOT_SENT, meta)
    if reply is None or not reply.final:
        text = _NO_REPLY if reply is None else f"{text_for_model(reply)}\nIf it was approved just now, it is running."
        if not can_wait:
            return error(f"{text}\nThis server cannot follow it further. Tell the user.", meta)
        text += f'\nTo get its result, call {WAIT_TOOL.name} with {{"ticket": "{call.request_id}"}}.'
        return error(text, meta | {TICKET: call.request_id})
    images = [types.ImageContent(data=image.data, mime_type=image.media_type) for image in reply.images]
    result = types.CallToolResult(content=[types.TextContent(text=text_for_model(reply)), *images], _meta=meta)
    if reply.ok and isinstance(reply.content, dict) and not reply.truncated:
        result.structured_content = reply.content
    else:
        result.is_error = not reply.ok or bool(listed and output_schema_of(listed))
    return result


def progress_of(call: McpCall) -> str:
    return "Waiting for the result" if call.reply is None else "Waiting for a person's approval, then for the result"


def error(text: str, meta: dict[str, Any] | None = None) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True, _meta=meta)
