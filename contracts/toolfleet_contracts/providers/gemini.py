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
    plain_schema,
    proposal,
)


class Gemini:
    image_types = frozenset({"image/png", "image/jpeg", "image/webp"})

    def definitions(self, tools: list[ToolDescriptor]) -> list[Json]:
        declarations = [described(tool) | {"parametersJsonSchema": plain_schema(tool)} for tool in tools]
        return [{"functionDeclarations": declarations}] if tools else []

    def read(self, message: object) -> Turn:
        if field(message, "candidates", "promptFeedback", "prompt_feedback") is not None:
            message = field(only(field(message, "candidates") or (), "candidates"), "content")
            if not field(message, "parts"):  # blocked, or stopped before its first word
                return Turn([])
        parts = blocks(field(message, "content") or message, key="parts")
        calls = filter(None, (field(part, "functionCall", "function_call") for part in parts))
        return Turn([proposal(field(call, "name"), field(call, "args"), field(call, "id")) for call in calls])

    def messages(self, results: list[tuple[ToolCall, Shown]]) -> list[Json]:
        return [{"role": "user", "parts": [{"functionResponse": _response(call, shown)} for call, shown in results]}]


def _response(call: ToolCall, shown: Shown) -> Json:
    response: Json = {"name": call.tool, "response": {"error" if shown.is_error else "output": shown.text}}
    if call.call_id is not None:
        response["id"] = call.call_id
    if shown.images:
        response["parts"] = [{"inlineData": {"mimeType": i.media_type, "data": i.data}} for i in shown.images]
    return response
