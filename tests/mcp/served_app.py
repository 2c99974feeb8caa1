"""The scripted tools, those that MCP's conformance suite calls by name, and a few that only MCP needs."""

import asyncio

from pydantic import BaseModel

from tests.long_calls.waiting_tools import add_waiting
from tests.support import journal
from tests.support.app import add_scripted
from toolfleet import Toolbox, ToolContext, ToolError, ToolOutput

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="

tools = Toolbox(providers=())
add_scripted(tools, "read", "read")
add_scripted(tools, "write", "guarded")
add_scripted(tools, "upsert", "idempotent")
add_scripted(tools, "email", "approved", effect="external")
add_scripted(tools, "wire", "approved", effect="irreversible")
add_waiting(tools)


class Page(BaseModel):
    text: str


@tools.tool(effect="read")
async def page(size: int) -> Page:
    """Has an output schema."""
    return Page(text="x" * size)


@tools.tool(effect="write")
async def print_page(size: int) -> Page:
    """Has an output schema and an effect."""
    return Page(text="x" * size)


@tools.tool(effect="read")
async def about_caller(ctx: ToolContext) -> dict:
    """Says who is calling. It sorts first, since the suite calls the first tool and would wait for an approval."""
    return {"tenant": ctx.tenant, "user_id": ctx.user_id}


@tools.tool(effect="read", timeout=170)
async def scan(ctx: ToolContext, gate: str) -> str:
    """Reports before and after its gate."""
    step = journal.begin(ctx, "scan", "read")
    ctx.progress(1, 2, "scanning")
    ctx.output("first\n")
    await journal.pass_gate(gate)
    ctx.progress(2, 2)
    ctx.output("last\n")
    step("end")
    return "clean"


@tools.tool(effect="read")
async def toggle(name: str) -> None:
    """Removes a tool, or adds it if there is none."""
    if not tools.remove(name):
        add_scripted(tools, name, "read")


@tools.tool(effect="read")
async def test_simple_text() -> ToolOutput:
    """Returns trusted text."""
    return ToolOutput.trusted("Hello")


@tools.tool(effect="read")
async def test_image_content() -> ToolOutput:
    """Returns an image."""
    return ToolOutput.untrusted("A pixel", images=[{"media_type": "image/png", "data": PIXEL}])


@tools.tool(effect="read")
async def test_error_handling() -> None:
    """Fails."""
    raise ToolError("it always fails")


@tools.tool(effect="read", timeout=60)
async def test_tool_with_progress() -> str:
    """Lasts for the three progress notifications that the suite expects, and a margin."""
    await asyncio.sleep(4)
    return "done"


async def _echo(ctx, arguments):
    return arguments


_text = {"type": "string"}
_SCHEMAS = {
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"line": _text}}},
        "properties": {"address": {"$ref": "#/$defs/address"}, "gift": {"type": "boolean"}, "note": _text},
        "allOf": [{"anyOf": [{"required": ["address"]}, {"required": ["note"]}]}],
        "if": {"required": ["gift"]},
        "then": {"required": ["note"]},
        "else": {"required": ["address"]},
    },
    "routed": {"properties": {"region": _text | {"x-mcp-header": "Region"}}, "required": ["region"]},
}
for _name, _schema in _SCHEMAS.items():
    _schema |= {"type": "object", "additionalProperties": False}
    tools.add(_name, _echo, _schema, description="Echoes.", effect="read")
