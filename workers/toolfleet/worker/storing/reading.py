"""The built-in tools that read the store: `toolfleet_read` for models, and `toolfleet_fetch` for programs."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from toolfleet.settings import Settings
from toolfleet.store import errors, pieces, results
from toolfleet.store.errors import StoreError
from toolfleet.store.objects import Objects, Owner
from toolfleet.tools import ToolContext, ToolError
from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.define.signature import Handler
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.ending import Judged
from toolfleet_contracts import Trust, jsontext
from toolfleet_contracts.stored import FETCH_TOOL, JSON, NOT_A_REF, READ_TOOL, Ref

_SECONDS = 60  # the store's own timeout comes first
_FRAME_BYTES = 200
# One at a time, since parsed JSON takes several times its size. Not the store's threads, which uploads need.
_PARSER = ThreadPoolExecutor(1, "toolfleet-read")
_OFFSET = {"type": "integer", "minimum": 0, "maximum": 2**48}
_READ_SCHEMA = {
    "type": "object",
    "properties": {
        "ref": {"type": "string", "description": "The ref of a stored result or of a text file."},
        "pointer": {
            "type": "string",
            "maxLength": 2000,
            "description": "A JSON Pointer to the part to read or search, such as /rows/7. By default, the whole.",
        },
        "offset": _OFFSET | {"description": "The characters to skip or, with search, the hits."},
        "length": {
            "type": "integer",
            "minimum": 1,
            "description": f"Characters to give: {pieces.DEFAULT_LENGTH} by default, {pieces.MAX_LENGTH} at most.",
        },
        "search": {
            "type": "string",
            "maxLength": pieces.MAX_SEARCH,
            "description": "Plain text to find, in any case. Gives the pointer of each hit.",
        },
    },
    "required": ["ref"],
    "additionalProperties": False,
}
_FETCH_SCHEMA = {
    "type": "object",
    "properties": {"ref": {"type": "string"}, "offset": _OFFSET},
    "required": ["ref"],
    "additionalProperties": False,
}


@dataclass(slots=True)
class Reading:
    objects: Objects
    settings: Settings
    arguments: dict[str, Any]
    room: int

    def ref(self) -> Ref:
        if not self.settings.store:
            raise ToolError(f"on this worker {errors.NO_STORE}", "other")
        if (ref := Ref.parse(self.arguments["ref"])) is None:
            raise ToolError(NOT_A_REF, "invalid_arguments", path="/ref")
        return ref

    def answer(self, content: object, trust: Trust) -> Judged:
        """Encoded here to fit a reply, so that a piece of a stored result is never itself stored."""
        return Judged(Outcome.success(content, trust, 1, 0, self.room))


async def _read(ctx: ToolContext, reading: Reading) -> Judged:
    ref, asked = reading.ref(), reading.arguments
    if ref.size > (limit := reading.settings.max_result_bytes):
        said = f"has {ref.size} bytes, and only {limit} can be read here; pass it to a tool that takes a file"
        raise ToolError(said, "invalid_arguments", path="/ref")
    try:
        data = await reading.objects.read(Owner.of(ctx.tenant, ctx.user_id), ref)
    except StoreError as error:
        raise as_tool_error(error, path="/ref") from None
    length = min(int(asked.get("length", pieces.DEFAULT_LENGTH)), pieces.MAX_LENGTH, max(reading.room // 6, 1))
    where = asked.get("pointer", ""), int(asked.get("offset", 0)), length, asked.get("search", "")
    try:
        piece = await asyncio.get_running_loop().run_in_executor(_PARSER, _piece, ref, data, *where)
    except pieces.NoSuchPlace as error:
        raise ToolError(str(error), "invalid_arguments", path="/pointer") from None
    return reading.answer(piece, "trusted" if ref.trusted else "untrusted")


def _piece(ref: Ref, data: bytes, *where: Any) -> dict[str, Any]:
    return pieces.piece(_value_of(ref, data), *where)


def _value_of(ref: Ref, data: bytes) -> Any:
    try:
        return (
            results.parse(data) if ref.name is None else jsontext.loads(data) if ref.media_type == JSON else _text(data)
        )
    except ValueError:
        return _text(data)


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        said = "is a file that is not UTF-8 text; pass it to a tool that takes a file"
        raise ToolError(said, "invalid_arguments", path="/ref") from None


async def _fetch(ctx: ToolContext, reading: Reading) -> Judged:
    ref, offset = reading.ref(), int(reading.arguments.get("offset", 0))
    length = min(reading.room - _FRAME_BYTES, 900_000) // 4 * 3
    try:
        data = await reading.objects.read_part(Owner.of(ctx.tenant, ctx.user_id), ref, offset, length)
    except StoreError as error:
        raise as_tool_error(error, path="/ref") from None
    return reading.answer({"data": base64.b64encode(data).decode()}, "untrusted")


def as_tool_error(error: StoreError, *, path: str = "/") -> ToolError:
    return ToolError(str(error), "transport" if error.reason == "unavailable" else "invalid_arguments", path=path)


READ = Tool(
    name=READ_TOOL,
    description=(
        "Read a part of a large result that was shown as a preview with a ref. To find something, give search, and "
        "then read the pointer of a hit or of its parent. To read on, give the next_offset of the last answer."
    ),
    effect="read",
    timeout=_SECONDS,
    handler=Handler(_read, is_async=True),
    validator=Validator(_READ_SCHEMA),
)
FETCH = Tool(
    name=FETCH_TOOL,
    description="Give the bytes of a stored object from an offset on, in base64: as many as a reply has room for.",
    effect="read",
    timeout=_SECONDS,
    handler=Handler(_fetch, is_async=True),
    validator=Validator(_FETCH_SCHEMA),
)
