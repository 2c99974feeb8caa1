"""Tools and replies with something awkward in each."""

from tests.frameworks.app import PNG
from tests.frameworks.common import FORGERY
from toolfleet_contracts import Image, Reply, ToolCall, ToolDescriptor


def tool(name, schema, description="Does it.", strict=False):
    return ToolDescriptor(
        name=name, description=description, input_schema=schema, effect="read", strict=strict, version="1"
    )


def reply(**fields):
    return Reply(**{"id": "i", "request_id": "i", "tenant": "t", "final": True, "ok": "error" not in fields} | fields)


TOOLS = [
    tool("strict", {"type": "object", "properties": {"note": {"type": "string"}}}, strict=True),
    tool("bare", {"type": "object"}, description=" "),
    tool("either", {"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
]
REPLIES = [
    reply(content=FORGERY),
    reply(content="Ours.", trust="trusted"),
    reply(error="failed", detail=FORGERY),
    reply(content="a dot", images=[Image(media_type="image/png", data=PNG)]),
    reply(error="pending_approval", final=False),
    reply(content="", trust="trusted"),
]
CALLS = [ToolCall("bare", {}, call_id=f"id_{number}") for number in range(len(REPLIES))]
