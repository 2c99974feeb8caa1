"""Turning whatever a handler returned into reply fields that fit. The effect is done, so nothing here may fail."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

import orjson
import pydantic_core
from pydantic import BaseModel, ValidationError

from toolfleet.tools.output import ToolOutput
from toolfleet_contracts import EffectRecord, Image, jsontext

MAX_SUMMARY_LENGTH = 500
_CONTENT_DEPTH = jsontext.MAX_DEPTH - 1  # the reply itself is one level
_MAX_INTEGER_BITS = 14_000  # parsers refuse more than 4,300 digits
_ONLY_PLAIN = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME


def clean(text: str, limit: int) -> str:
    """Text that UTF-8 can carry, of at most `limit` characters."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return text.encode(errors="replace").decode()


def encode_content(content: Any, max_bytes: int) -> tuple[bytes, bool]:
    """The content as JSON of any length, and whether something in it had to be described instead."""
    try:
        text = orjson.dumps(content, option=_ONLY_PLAIN)
        orjson.loads(text)  # an orjson.Fragment is copied in unchecked, and could break or add to the reply
    except (TypeError, ValueError):
        pass
    else:
        # orjson writes NaN as null, and nests deeper than callers read.
        shallow = len(text) <= 2 * _CONTENT_DEPTH or text.count(b"[") + text.count(b"{") <= _CONTENT_DEPTH
        if shallow and text.find(b"null") < 0:
            return text, False
    converter = _Converter(max_bytes)
    return jsontext.dumps(converter.convert(content, _CONTENT_DEPTH)), converter.lossy


def fit(output: ToolOutput, tail: dict[str, Any], max_bytes: int) -> tuple[bytes, list[dict[str, Any]], str | None]:
    """An ok body within `max_bytes` that ends with the fields of `tail`, and the effects and summary that it holds."""
    content, lossy = encode_content(output.content, max_bytes)
    images, bad_images = _records(Image, output.images)
    effects, bad_effects = _records(EffectRecord, output.effects)
    line = None if output.summary is None else " ".join(str(output.summary).split())
    summary = line and clean(line, MAX_SUMMARY_LENGTH)
    trust = "trusted" if output.trust == "trusted" else "untrusted"

    def body(content: bytes, images: list[dict[str, Any]], truncated: bool) -> bytes:
        extras = {"truncated": truncated, "images": images, "effects": effects, "summary": summary}
        fields = {"trust": trust, **{name: value for name, value in extras.items() if value}, **tail}
        return b'{"ok":true,"content":%b,%b' % (content, jsontext.dumps(fields)[1:])

    whole = body(content, images, lossy or bad_images or bad_effects or summary != line)
    if len(whole) <= max_bytes:
        return whole, effects, summary
    # The record of what changed gets its share first, then the content, then whole images.
    effects = _those_that_fit(effects, max_bytes // 4)
    if len(jsontext.dumps(summary)) > max_bytes // 4:
        summary = None
    room = max_bytes - len(body(b"", [], True))
    if len(content) > room:
        content = _cut(content, room)
    images = _those_that_fit(images, room - len(content) - len(b',"images":[]'))
    return body(content, images, True), effects, summary


def _records(model: type[BaseModel], given: Any) -> tuple[list[dict[str, Any]], bool]:
    records, dropped = [], False
    for item in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        try:
            record = model.model_validate(item).model_dump()
            jsontext.dumps(record)
        except (ValidationError, pydantic_core.PydanticSerializationError):
            dropped = True
        else:
            records.append(record)
    return records, dropped


def _those_that_fit(records: list[dict[str, Any]], room: int) -> list[dict[str, Any]]:
    kept = []
    for record in records:
        size = len(jsontext.dumps(record)) + 1
        if size <= room:
            kept.append(record)
            room -= size
    return kept


def _cut(content: bytes, room: int) -> bytes:
    """A JSON string of at most `room` bytes: the start of the text, or of the JSON of anything else."""
    note = f"… [cut: the result was over {room} bytes]"
    text = (orjson.loads(content) if content.startswith(b'"') else content.decode())[: max(room, 0)]
    while len(cut := orjson.dumps(text + note)) > room:
        if not text:
            return b'""'
        text = text[: max(len(text) * room // len(cut) - 8, 0)]
    return cut


class _Converter:
    """Makes a JSON value of anything. It names types and never calls repr, which could show a secret."""

    __slots__ = ("_budget", "_open", "lossy")

    def __init__(self, max_values: int) -> None:
        self.lossy = False
        self._budget = max_values  # each value takes a byte or more, so later ones would be cut anyway
        self._open: set[int] = set()

    def convert(self, value: Any, room: int) -> Any:
        self._budget -= 1
        if value is None or value is True or value is False:
            return value
        if isinstance(value, Enum):
            return self.convert(value.value, room)
        if isinstance(value, str):
            text = value.encode(errors="replace").decode()
            self.lossy |= text != value
            return text
        if isinstance(value, int):
            return value if value.bit_length() <= _MAX_INTEGER_BITS else self._describe("an integer too long to send")
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else self._describe(str(float(value)))
        if isinstance(value, bytes | bytearray | memoryview):
            return self._describe(f"{len(value)} bytes")
        if id(value) in self._open:
            return self._describe("a circular reference")
        self._open.add(id(value))
        try:
            return self._compound(value, room)
        except Exception:
            return self._describe(f"{type(value).__name__}, which is not JSON")
        finally:
            self._open.discard(id(value))

    def _compound(self, value: Any, room: int) -> Any:
        if isinstance(value, BaseModel):
            try:
                fields = value.model_dump(mode="json", warnings=False)
            except ValueError:
                fields = value.model_dump(warnings=False)
            return self.convert(fields, room)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if not isinstance(value, Mapping | list | tuple | deque | set | frozenset):
            if hasattr(value, "__next__"):
                raise TypeError("an iterator may never end")
            return self.convert(pydantic_core.to_jsonable_python(value), room)
        if not room:
            return self._describe("nested too deeply")
        if isinstance(value, Mapping):
            fields = {self._key(key): self.convert(value[key], room - 1) for key in self._within_budget(value)}
            self.lossy |= len(fields) != len(value)
            return fields
        self.lossy |= isinstance(value, set | frozenset)
        return [self.convert(item, room - 1) for item in self._within_budget(value)]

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
