"""A mounted tool's result as a reply's content and images, with nothing lost and nothing twice. No I/O."""

from contextlib import suppress
from typing import Any

import mcp_types as types

from toolfleet.tools.output import ToolOutput
from toolfleet_contracts import jsontext
from toolfleet_contracts.identity import fingerprint
from toolfleet_contracts.providers.common import IMAGE_TYPES

BOTH = ("structuredContent", "content")
"""The keys of a reply's content when the server's blocks say more than its structured content."""

_LONG = 16  # characters: shorter data is no image, and could be part of any text


def output_of(result: types.CallToolResult) -> ToolOutput:
    images: list[dict[str, Any]] = []
    blocks = []
    for block in result.content:
        if image := _image_in(block):
            images.append(image)
        if not isinstance(block, types.ImageContent):
            blocks.append(block.model_dump(mode="json", by_alias=True, exclude_none=True))
    blocks, structured = _without_images([blocks, result.structured_content], images)
    if structured is None:
        return ToolOutput.untrusted(_plain(blocks), images=images)
    parts = {_canonical(part) for part in _parts(structured)}
    if more := [block for block in blocks if not _is_among(block, parts)]:
        return ToolOutput.untrusted(dict(zip(BOTH, (structured, _plain(more)), strict=True)), images=images)
    return ToolOutput.untrusted(structured, images=images)


def _image_in(block: types.ContentBlock) -> dict[str, Any] | None:
    if isinstance(block, types.ImageContent):
        return {"media_type": block.mime_type, "data": block.data}
    resource = getattr(block, "resource", None)
    if isinstance(resource, types.BlobResourceContents) and resource.mime_type in IMAGE_TYPES:
        return {"media_type": resource.mime_type, "data": resource.blob}
    return None


def _without_images(value: Any, images: list[dict[str, Any]]) -> Any:
    """A copy of an image's base64 would use up the space in the reply that the image needs."""
    if not images:
        return value
    if isinstance(value, dict):
        return {key: _without_images(item, images) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_images(item, images) for item in value]
    for number, image in enumerate(images, 1) if isinstance(value, str) else ():
        if len(image["data"]) >= _LONG:
            value = value.replace(image["data"], f"(attached as image {number})")
    return value


def _plain(blocks: list[dict[str, Any]]) -> Any:
    return "\n".join(block["text"] for block in blocks) if all(b["type"] == "text" for b in blocks) else blocks


def _parts(structured: Any) -> list[Any]:
    """What SDKs copy into blocks: the whole, or a field of it, or each item of a list that it wraps."""
    fields = list(structured.values()) if isinstance(structured, dict) else [structured]
    return [structured, *fields, *(item for field in fields if isinstance(field, list) for item in field)]


def _is_among(block: dict[str, Any], parts: set[str]) -> bool:
    forms = [block]
    if block["type"] == "text":
        if not block["text"].strip():
            return True
        forms.append(block["text"])
        with suppress(jsontext.JsonError):
            forms.append(jsontext.loads(block["text"], jsontext.ANY_DEPTH))
    return any(_canonical(form) in parts for form in forms)


def _canonical(value: Any) -> str:
    return fingerprint("", {"": value}, None, None)
