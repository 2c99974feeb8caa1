"""Gemini's generateContent. Its SDK and its REST API both take the camelCase that is written here."""

from toolfleet_contracts import ToolCall, ToolDescriptor
from toolfleet_contracts.providers.common import (
    Json,
    Shown,
    Turn,
    blocks,
    described,
    field,
    only,
    proposal,
)
from toolfleet_contracts.providers.finish import Finish
from toolfleet_contracts.providers.forms import plain_schema


class Gemini:
    image_types = frozenset({"image/png", "image/jpeg", "image/webp"})

    def definitions(self, tools: list[ToolDescriptor]) -> list[Json]:
        declarations = [described(tool) | {"parametersJsonSchema": plain_schema(tool)} for tool in tools]
        return [{"functionDeclarations": declarations}] if tools else []

    def read(self, message: object) -> Turn:
        is_response = field(message, "candidates", "promptFeedback", "prompt_feedback") is not None
        candidate = only(field(message, "candidates") or (), "candidates") if is_response else message
        finish = Finish.of(field(candidate, "finishReason", "finish_reason"))
        content = field(candidate, "content")
        if is_response and not field(content, "parts"):  # blocked, or stopped before its first word
            return Turn.of([], finish)
        parts = [part for part in blocks(content or candidate, key="parts") if field(part, "text") or _call_in(part)]
        asked = filter(None, map(_call_in, parts))
        calls = [proposal(field(call, "name"), field(call, "args"), field(call, "id")) for call in asked]
        return Turn.of(calls, finish, ends_in_call=bool(parts and _call_in(parts[-1])))

    def messages(self, results: list[tuple[ToolCall, Shown]]) -> list[Json]:
        return [{"role": "user", "parts": [{"functionResponse": _response(call, shown)} for call, shown in results]}]


def _call_in(part: object) -> object:
    return field(part, "functionCall", "function_call")


def _response(call: ToolCall, shown: Shown) -> Json:
    response: Json = {"name": call.tool, "response": {"error" if shown.is_error else "output": shown.text}}
    if call.call_id is not None:
        response["id"] = call.call_id
    if shown.images:
        response["parts"] = [{"inlineData": {"mimeType": i.media_type, "data": i.data}} for i in shown.images]
    return response
