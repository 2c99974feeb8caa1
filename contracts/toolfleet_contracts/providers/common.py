"""What all the formats share."""

import base64
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from toolfleet_contracts import Image, Reply, ToolCall, ToolDescriptor
from toolfleet_contracts.strict import strict_schema
from toolfleet_contracts.trust import text_for_model

Json = dict[str, Any]
IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_REFUSED_AT_ROOT = ("oneOf", "anyOf", "allOf", "not", "enum")


class NotATurn(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Turn:
    calls: list[ToolCall]
    cut_off: bool = False
    """The model ran out of tokens in its last call, whose arguments may parse and still be incomplete."""


@dataclass(frozen=True, slots=True)
class Shown:
    """All that a model may see of a reply. Formats and adapters get only this, so none can forget to wrap."""

    text: str
    images: list[Image]
    is_error: bool

    @classmethod
    def of(cls, reply: Reply, image_types: Collection[str] = IMAGE_TYPES) -> Self:
        # An API refuses the whole conversation for one blank text or one image that it cannot read.
        text = text_for_model(reply)
        text = text if text.strip() else "(no output)"
        images = [image for image in reply.images if image.media_type in image_types and _is_base64(image.data)]
        if left_out := len(reply.images) - len(images):
            text += f"\n({left_out} of the result's images cannot be shown to you.)"
        return cls(text, images, not reply.ok)


class Format(Protocol):
    image_types: frozenset[str]

    def definitions(self, tools: list[ToolDescriptor]) -> list[Json]: ...

    def read(self, message: object) -> Turn: ...

    def messages(self, results: list[tuple[ToolCall, Shown]]) -> list[Json]: ...


def field(source: object, *names: str) -> Any:
    """The first of these that a dict or an SDK's object has, or None."""
    values = (source.get(name) if isinstance(source, Mapping) else getattr(source, name, None) for name in names)
    return next((value for value in values if value is not None), None)


def only(options: Any, what: str) -> Any:
    if len(options) > 1:
        raise NotATurn(f"it has {len(options)} {what}; pass the one that you chose")
    return options[0] if options else None


def blocks(message: object, *, key: str = "content") -> list[Any]:
    """A message's list of blocks, which may also be given bare."""
    content = message if isinstance(message, list | tuple) else field(message, key)
    if content is None and field(message, "role") is None:
        raise NotATurn(f"expected the response or its message, not this {type(message).__name__}")
    return list(content) if isinstance(content, list | tuple) else []


def proposal(name: Any, arguments: Any, call_id: str | None) -> ToolCall:
    """Arguments that are no object go on as text, for the worker to refuse."""
    if not (arguments is None or isinstance(arguments, str | Mapping)):
        arguments = json.dumps(arguments)
    return ToolCall(name or "", arguments, call_id=call_id)


def plain_schema(tool: ToolDescriptor) -> Json:
    """The schema with a plain object at its root. The worker still checks the rules that this only describes."""
    schema = {"properties": {}, **tool.input_schema, "type": "object"}
    if rules := {word: schema.pop(word) for word in _REFUSED_AT_ROOT if word in schema}:
        also = f"The arguments must also match this JSON Schema: {json.dumps(rules, ensure_ascii=False)}"
        schema["description"] = f"{schema.get('description', '')} {also}".lstrip()
    return schema


def openai_schema(tool: ToolDescriptor) -> Json:
    return strict_schema(tool.input_schema) if tool.strict else plain_schema(tool)


def described(tool: ToolDescriptor) -> Json:
    """Bedrock refuses an empty description, and every API accepts none."""
    return {"name": tool.name} | ({"description": tool.description} if tool.description.strip() else {})


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def _is_base64(data: str) -> bool:
    try:
        return bool(base64.b64decode(data, validate=True))
    except ValueError:
        return False
