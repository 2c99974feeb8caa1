"""From a tool to its descriptor."""

from weakref import WeakKeyDictionary

from toolfleet.tools.define.tool import Tool
from toolfleet_contracts import ToolDescriptor
from toolfleet_contracts.identity import fingerprint

_known: WeakKeyDictionary[Tool, ToolDescriptor] = WeakKeyDictionary()


def describe(tool: Tool) -> ToolDescriptor:
    if tool not in _known:
        _known[tool] = _describe(tool)
    return _known[tool]


def _describe(tool: Tool) -> ToolDescriptor:
    fields = {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.input_schema,
        "outputSchema": tool.output_schema,
        "effect": tool.effect,
        "idempotent": tool.idempotent,
        "hasSecrets": tool.secrets is not None,
        "strict": tool.strict,
    }
    return ToolDescriptor.model_validate(fields | {"version": fingerprint("", fields, None, None)[:12]})
