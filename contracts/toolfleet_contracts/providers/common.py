"""What all the formats share."""

import base64
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from toolfleet_contracts import Image, Reply, ToolCall, ToolDescriptor
from toolfleet_contracts.providers.finish import Finish, Permit
from toolfleet_contracts.trust import text_for_model

Json = dict[str, Any]
IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})


class NotATurn(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Turn:
    calls: list[ToolCall]
    permits: list[Permit]
    """For each call, whether it may run."""
    finish: Finish

    @classmethod
    def of(cls, calls: list[ToolCall], finish: Finish, *, ends_in_call: bool = True) -> Self:
        last = len(calls) - 1 if ends_in_call else None
        return cls(calls, [finish.permit(is_last=position == last) for position in range(len(calls))], finish)

    @property
    def cut_off(self) -> bool:
        """The model was stopped within a call, whose arguments may parse and still be incomplete."""
        return Permit.CUT_OFF in self.permits


@dataclass(frozen=True, slots=True)
class Shown:
    """All that a model may see of a reply. Formats and adapters get only this, so none can forget to wrap."""

    text: str
    images: list[Image]
    is_error: bool

    @classmethod
    def of(cls, reply: Reply, image_types: Collection[str] = IMAGE_TYPES, max_chars: int | None = None) -> Self:
        # An API refuses the whole conversation for one blank text or one image that it cannot read.
        text = text_for_model(reply, max_chars)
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


def proposal(name: Any, arguments: Any, call_id: Any) -> ToolCall:
    """Arguments that are not an object are passed on as text, for the worker to refuse."""
    if not (arguments is None or isinstance(arguments, str | Mapping)):
        arguments = json.dumps(arguments)
    return ToolCall(str(name or ""), arguments, call_id=None if call_id is None else str(call_id))


def described(tool: ToolDescriptor) -> Json:
    """Bedrock refuses an empty description, and every API allows it to be left out."""
    return {"name": tool.name} | ({"description": tool.description} if tool.description.strip() else {})


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def _is_base64(data: str) -> bool:
    try:
        return bool(base64.b64decode(data, validate=True))
    except ValueError:
        return False
