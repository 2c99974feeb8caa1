"""Turning whatever a handler returned into reply fields that fit. The effect is done, so nothing here may fail."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

import orjson
import pydantic_core
from pydantic import BaseModel, ValidationError

from toolfleet.store.file import File, ref_of, spool_of
from toolfleet.store.spool import Spool
from toolfleet.tools.output import ToolOutput
from toolfleet.tools.results import tables
from toolfleet.tools.text import clean, encodable
from toolfleet_contracts import EffectRecord, Image, jsontext
from toolfleet_contracts.stored import Ref

MAX_SUMMARY_LENGTH = 500
CUT_NOTE = "… [cut: the result was over "
_CONTENT_DEPTH = jsontext.MAX_DEPTH - 1  # the reply itself is one level
_MAX_INTEGER_BITS = 14_000  # parsers refuse more than 4,300 digits
_LARGE_BYTES = 100_000
_ORJSON_DEPTH = 254  # the most levels that it writes
Files = dict[Ref, Spool | None]
_ONLY_PLAIN = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME


def encode_content(content: Any, max_bytes: int, files: Files | None = None) -> tuple[bytes, bool]:
    """The content as JSON of any length, and whether something in it had to be described instead.

    Its files are added to `files`. Without that, they are described.
    """
    try:
        text = orjson.dumps(content, option=_ONLY_PLAIN)
        read = orjson.loads(text)  # an orjson.Fragment is copied in unchecked, and could break or add to the reply
    except (TypeError, ValueError):
        pass
    else:
        # orjson writes NaN as null, and nests deeper than callers read.
        shallow = len(text) <= 2 * _CONTENT_DEPTH or text.count(b"[") + text.count(b"{") <= _CONTENT_DEPTH
        if shallow and text.find(b"null") < 0:
            return text, False
        if _LARGE_BYTES < len(text) <= max_bytes and _is_shallow(read) and read == content:
            return text, False
    converter = _Converter(max_bytes, files)
    return jsontext.dumps(converter.convert(content, _CONTENT_DEPTH)), converter.lossy


def _is_shallow(value: Any) -> bool:
    """Lets orjson count the levels: a walk in Python would hold up the event loop ten times as long."""
    for _ in range(_ORJSON_DEPTH - _CONTENT_DEPTH):
        value = [value]
    try:
        orjson.dumps(value)
    except TypeError:
        return False
    return True


def fit(
    output: ToolOutput, tail: dict[str, Any], max_bytes: int, files: Files | None = None
) -> tuple[bytes, list[dict[str, Any]], str | None]:
    """An ok body within `max_bytes` that ends with the fields of `tail`, and the effects and summary that it holds."""
    content, lossy = encode_content(output.content, max_bytes, files)
    images, bad_images = _records(Image, output.images)
    effects, bad_effects = _records(EffectRecord, output.effects)
    line = None if output.summary is None else " ".join(str(output.summary).split())
    summary = line and clean(line, MAX_SUMMARY_LENGTH)
    trust = "trusted" if output.trust == "trusted" else "untrusted"

    given = len(images) + bad_images

    def body(content: bytes, images: list[dict[str, Any]], truncated: bool) -> bytes:
        extras = {"truncated": truncated, "images": images, "effects": effects, "summary": summary}
        extras["images_left_out"] = given - len(images)
        fields = {"trust": trust, **{name: value for name, value in extras.items() if value}, **tail}
        return b'{"ok":true,"content":%b,%b' % (content, jsontext.dumps(fields)[1:])

    whole = body(content, images, lossy or bad_images > 0 or bad_effects > 0 or summary != line)
    if len(whole) <= max_bytes:
        return whole, effects, summary
    # Too large. The effects and the summary get space first, then the content, then whole images.
    effects = _those_that_fit(effects, max_bytes // 4)
    if len(jsontext.dumps(summary)) > max_bytes // 4:
        summary = None
    bytes_left = max_bytes - len(body(b"", [], True))
    if len(content) > bytes_left:
        content = _cut(content, bytes_left)
    images = _those_that_fit(images, bytes_left - len(content) - len(b',"images":[]'))
    return body(content, images, True), effects, summary


def _records(model: type[BaseModel], given: Any) -> tuple[list[dict[str, Any]], int]:
    records, dropped = [], 0
    for item in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        try:
            record = model.model_validate(item).model_dump()
            jsontext.dumps(record)
        except (ValidationError, pydantic_core.PydanticSerializationError):
            dropped += 1
        else:
            records.append(record)
    return records, dropped


def _those_that_fit(records: list[dict[str, Any]], bytes_left: int) -> list[dict[str, Any]]:
    kept = []
    for record in records:
        size = len(jsontext.dumps(record)) + 1
        if size <= bytes_left:
            kept.append(record)
            bytes_left -= size
    return kept


def _cut(content: bytes, bytes_left: int) -> bytes:
    """A JSON string of at most `bytes_left` bytes: the start of the text, or of the JSON of anything else."""
    note = f"{CUT_NOTE}{bytes_left} bytes]"
    text = (orjson.loads(content) if content.startswith(b'"') else content.decode())[: max(bytes_left, 0)]
    while len(cut := orjson.dumps(text + note)) > bytes_left:
        if not text:
            return b'""'
        text = text[: max(len(text) * bytes_left // len(cut) - 8, 0)]
    return cut


class _Converter:
    """Makes a JSON value of anything. It names types and never calls repr, which could show a secret."""

    __slots__ = ("_budget", "_files", "_open", "lossy")

    def __init__(self, max_values: int, files: Files | None) -> None:
        self._files = files
        self.lossy = False
        self._budget = max_values  # each value takes a byte or more, so later ones would be cut anyway
        self._open: set[int] = set()

    def convert(self, value: Any, depth_left: int) -> Any:
        self._budget -= 1
        if value is None or value is True or value is False:
            return value
        if isinstance(value, Enum):
            return self.convert(value.value, depth_left)
        if isinstance(value, str):
            text = encodable(value)
            self.lossy |= text != value
            return text
        if isinstance(value, int):
            return value if value.bit_length() <= _MAX_INTEGER_BITS else self._describe("an integer too long to send")
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else self._describe(str(float(value)))
        if isinstance(value, bytes | bytearray | memoryview):
            return self._describe(f"{len(value)} bytes")
        if type(value) is File and self._files is not None and depth_left:
            ref = ref_of(value)
            self._files[ref] = self._files.get(ref) or spool_of(value)
            return ref.as_file()
        if id(value) in self._open:
            return self._describe("a circular reference")
        self._open.add(id(value))
        try:
            return self._compound(value, depth_left)
        except Exception:
            return self._describe(f"{type(value).__name__}, which is not JSON")
        finally:
            self._open.discard(id(value))

    def _compound(self, value: Any, depth_left: int) -> Any:
        if isinstance(value, BaseModel):
            try:
                fields = value.model_dump(mode="json", warnings=False)
            except ValueError:
                fields = value.model_dump(warnings=False)
            return self.convert(fields, depth_left)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        value = tables.plain(value, max(self._budget, 0) + 1)
        if not isinstance(value, Mapping | list | tuple | tables.Pairs):
            if hasattr(value, "__next__"):
                raise TypeError("an iterator may never end")
            is_scalar = isinstance(value, str | int | float | bytes | None)
            return self.convert(value if is_scalar else pydantic_core.to_jsonable_python(value), depth_left)
        if not depth_left:
            return self._describe("nested too deeply")
        if isinstance(value, list | tuple):
            return [self.convert(item, depth_left - 1) for item in self._within_budget(value)]
        pairs = self._within_budget(value.items() if isinstance(value, Mapping) else value.pairs)
        named = [(self._key(key), self.convert(item, depth_left - 1)) for key, item in pairs]
        self.lossy |= len(merged := dict(named)) != len(named)
        return merged

    def _within_budget(self, items: Iterable[Any]) -> Iterable[Any]:
        for item in items:
            if self._budget <= 0:
                self.lossy = True
                return
            yield item

    def _key(self, key: Any) -> str:
        converted = self.convert(key, 1)
        return converted if isinstance(converted, str) else jsontext.dumps(converted).decode()

    def _describe(self, what: str) -> str:
        self.lossy = True
        return f"<{what}>"
