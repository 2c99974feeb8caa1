"""From the body of a large ok result to the objects to store, and the small body that names them. No I/O."""

import base64
import hashlib
from contextlib import suppress
from typing import Any, NamedTuple

import pydantic_core

from toolfleet.settings import Settings
from toolfleet_contracts import jsontext
from toolfleet_contracts.preview import preview
from toolfleet_contracts.stored import Ref, is_media_type

PREVIEW_IS_LOST = "Its preview is lost, but its whole result is stored."
_PREVIEW_BYTES = 3000
_MOST_IMAGES = 20


class Split(NamedTuple):
    objects: dict[Ref, bytes]
    content: Any
    """The preview."""
    fields: dict[str, Any]
    """What the reply says of the objects."""

    def body(self) -> bytes:
        """The outcome's body, for a result that a completion or an operator gave."""
        return jsontext.dumps({"ok": True, "content": self.content, "trust": "untrusted", **self.fields})


def threshold(settings: Settings, max_bytes: int) -> int:
    """The largest body that stays in its reply."""
    return min(settings.store_threshold_bytes, max_bytes) if settings.store else max_bytes


def split(result: dict[str, Any], max_bytes: int) -> Split:
    """`result` holds a reply's `content`, and perhaps its `trust` and `images`. `max_bytes` limits the new body."""
    text = jsontext.dumps(content := result["content"])
    whole = Ref(len(text), hashlib.sha256(text).hexdigest(), trusted=result.get("trust") == "trusted")
    objects, images = {whole: text}, []
    for image in result.get("images", ())[: min(_MOST_IMAGES, max_bytes // 2000)]:
        with suppress(ValueError):
            data = base64.b64decode(image["data"], validate=True)
            if is_media_type(image["media_type"]):
                objects[ref := Ref(len(data), hashlib.sha256(data).hexdigest(), image["media_type"], "image")] = data
                images.append(ref.as_stored().model_dump())
    fields = {"truncated": True, "stored": whole.as_stored().model_dump()}
    if left_out := result.get("images_left_out", 0) + len(result.get("images", ())):
        fields |= {"images_left_out": left_out, "stored_images": images}
    return Split(objects, preview(content, max(min(_PREVIEW_BYTES, max_bytes // 3), 60)), fields)


def in_place_of_preview(summary: object) -> str:
    """The content of a stored result that a repair has rebuilt, since the audit trail has only its summary and ref."""
    return f"{summary}. {PREVIEW_IS_LOST}"


def lacks_content(body: bytes) -> bool:
    """Whether an outcome was cut short, or rebuilt by a repair. A stored result that has its preview lacks nothing."""
    fields = jsontext.loads(body, jsontext.ANY_DEPTH)
    if fields.get("stored"):
        return bool(fields.get("content") == in_place_of_preview(fields.get("summary")))
    return bool(fields.get("truncated"))


def parse(text: bytes) -> Any:
    """JSON that we wrote, so it needs none of the checks that would cost more than parsing it."""
    return pydantic_core.from_json(text, cache_strings="keys")
