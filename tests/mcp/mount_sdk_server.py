"""A server on the official SDK, one tool a page. Usage: NOTES_FILE [PORT]. It notes each call as it starts."""

import json
import os
import sys
from pathlib import Path

import anyio
import mcp_types as types
import uvicorn
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError

names = ["echo", "picture", "fail", "mismatch", "hang", "change", "die", "old"]
bus = InMemorySubscriptionBus()


def note(**fields):
    with Path(sys.argv[1]).open("a") as file:
        print(json.dumps(fields), file=file)


async def list_tools(ctx, params):
    at = int(params.cursor) if params and params.cursor else 0
    tool = types.Tool(name=names[at], input_schema={"type": "object"})
    return types.ListToolsResult(tools=[tool], next_cursor=str(at + 1) if at + 1 < len(names) else None)


async def call_tool(ctx, params):
    note(event=params.name, meta=dict(params.meta or {}), protocol=ctx.protocol_version)
    text = types.TextContent(text="words")
    match params.name:
        case "echo":
            return types.CallToolResult(content=[text], structured_content=params.arguments)
        case "picture":
            return types.CallToolResult(content=[text, types.ImageContent(data="aGk=", mime_type="image/png")])
        case "fail":
            return types.CallToolResult(content=[text], is_error=True)
        case "mismatch":
            raise MCPError(types.HEADER_MISMATCH, "the headers are stale")
        case "hang":
            await ctx.session.report_progress(1, 4, "started")
            try:
                await anyio.sleep_forever()
            finally:
                note(event="cancelled")
        case "change":
            names[-1] = "new"
            await bus.publish(ToolsListChanged())
            if ctx.protocol_version < "2026":
                await ctx.session.send_tool_list_changed()
        case "die":
            os._exit(1)
    return types.CallToolResult(content=[text])


server = Server("sample", on_list_tools=list_tools, on_call_tool=call_tool, on_subscriptions_listen=ListenHandler(bus))


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options(NotificationOptions(tools_changed=True)))


def guarded(app):
    async def check(scope, receive, send):
        if scope["type"] != "http" or (b"authorization", b"Bearer sample") in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})

    return check


if len(sys.argv) > 2:
    uvicorn.run(guarded(server.streamable_http_app()), host="127.0.0.1", port=int(sys.argv[2]), log_level="error")
else:
    anyio.run(over_stdio)
