"""Anthropic's Messages."""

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


class Anthropic:
    image_types = IMAGE_TYPES

    def definitions(self, tools: list[ToolDescriptor]) -> list[Json]:
        return [described(tool) | {"input_schema": anthropic_schema(tool)} for tool in tools]

    def read(self, message: object) -> Turn:
        content = blocks(message)
        uses = [block for block in content if field(block, "type") == "tool_use"]
        calls = [proposal(field(use, "name"), field(use, "input"), field(use, "id")) for use in uses]
        finish = Finish.of(field(message, "stop_reason"))
        return Turn.of(calls, finish, ends_in_call=bool(uses) and uses[-1] is content[-1])

    def messages(self, results: list[tuple[ToolCall, Shown]]) -> list[Json]:
        return [{"role": "user", "content": [_result(call, shown) for call, shown in results]}]


def _result(call: ToolCall, shown: Shown) -> Json:
    images = [{"type": "image", "source": {"type": "base64", **image.model_dump()}} for image in shown.images]
    content = [{"type": "text", "text": shown.text}, *images] if images else shown.text
    return {"type": "tool_result", "tool_use_id": call.call_id or "", "content": content, "is_error": shown.is_error}
