"""From a tool to its descriptor."""

from toolfleet.tools.tool import Tool
from toolfleet_contracts import ToolDescriptor
from toolfleet_contracts.identity import fingerprint


def describe(tool: Tool) -> ToolDescriptor:
    fields = {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.input_schema,
        "effect": tool.effect,
        "idempotent": tool.idempotent,
    }
    return ToolDescriptor.model_validate(fields | {"version": fingerprint("", fields, None, None)[:12]})
