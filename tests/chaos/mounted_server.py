"""The MCP server that the second pool mounts. It is told only each call's idempotency key, and notes that."""

import anyio
import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from tests.support import journal


async def list_tools(ctx, params):
    return types.ListToolsResult(tools=[types.Tool(name="mounted", input_schema={"type": "object"})])


async def call_tool(ctx, params):
    journal.note("mounted", key=params.meta["toolfleet/id"])
    await anyio.sleep(params.arguments["seconds"])
    return types.CallToolResult(content=[types.TextContent(text="done")])


async def serve():
    server = Server("chaos", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(serve)
