"""Amazon Bedrock's Converse, as boto3 takes it."""

import base64

from toolfleet_contracts import ToolCall, ToolDescriptor
from toolfleet_contracts.providers.common import (
    IMAGE_TYPES,
    Json,
    Shown,
    Turn,
    blocks,
    described,
    field,
    proposal,
)
from toolfleet_contracts.providers.finish import Finish
from toolfleet_contracts.providers.forms import anthropic_schema


class Bedrock:
    image_types = IMAGE_TYPES

    def definitions(self, tools: list[ToolDescriptor]) -> list[Json]:
        return [{"toolSpec": described(tool) | {"inputSchema": {"json": anthropic_schema(tool)}}} for tool in tools]

    def read(self, message: object) -> Turn:
        content = blocks(field(field(message, "output"), "message") or message)
        uses = [
            use for block in content if (use := field(block, "toolUse")) and field(use, "type") != "server_tool_use"
        ]
        calls = [proposal(field(use, "name"), field(use, "input"), field(use, "toolUseId")) for use in uses]
        is_last = bool(uses) and uses[-1] is field(content[-1], "toolUse")
        return Turn.of(calls, Finish.of(field(message, "stopReason")), ends_in_call=is_last)

    def messages(self, results: list[tuple[ToolCall, Shown]]) -> list[Json]:
        return [{"role": "user", "content": [{"toolResult": _result(call, shown)} for call, shown in results]}]


def _result(call: ToolCall, shown: Shown) -> Json:
    images = [
        {"image": {"format": i.media_type.removeprefix("image/"), "source": {"bytes": base64.b64decode(i.data)}}}
        for i in shown.images
    ]
    result = {"toolUseId": call.call_id or "", "content": [{"text": shown.text}, *images]}
    return result | {"status": "error"} if shown.is_error else result  # not every model takes a status
