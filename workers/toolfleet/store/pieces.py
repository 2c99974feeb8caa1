"""One bounded piece of a large JSON value or text, for a model. No I/O."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from toolfleet_contracts import jsontext
from toolfleet_contracts.preview import preview

DEFAULT_LENGTH = 4000
MAX_LENGTH = 16_000
MAX_SEARCH = 200
_MOST_HITS = 20
_AROUND = 60
_LONGEST_POINTER = 1000


class NoSuchPlace(ValueError):
    pass


def piece(whole: Any, pointer: str, offset: int, length: int, search: str) -> dict[str, Any]:
    """Offsets count characters, never lines: JSON is one line. With `search` they count hits."""
    pointer = "" if pointer == "/" and not (isinstance(whole, dict) and "" in whole) else pointer
    value = _at(whole, pointer)
    if search:
        return _search(value, pointer, re.compile(re.escape(search), re.IGNORECASE), offset, length)
    text = _as_text(value)
    if not offset and len(text) <= length and not isinstance(value, str):
        return {"pointer": pointer, "value": value}
    part = text[offset : offset + length]
    while len(jsontext.dumps(part).decode()) > 2 * length + 8:  # control characters take six each
        part = part[: len(part) // 2]
    found = {"pointer": pointer, "characters": len(text), "offset": offset, "text": part}
    found |= {"items": len(value)} if isinstance(value, list | dict) else {}
    return found | ({"next_offset": offset + len(part)} if offset + len(part) < len(text) else {})


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value).decode()


def _at(value: Any, pointer: str) -> Any:
    if pointer and not pointer.startswith("/"):
        raise NoSuchPlace("must be a JSON Pointer such as /rows/0/name, or empty for the whole")
    for depth, escaped in enumerate(steps := pointer.split("/")[1:]):
        step = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and re.fullmatch("0|[1-9][0-9]{0,11}", step) and int(step) < len(value):
            value = value[int(step)]
        else:
            raise NoSuchPlace(f"leads nowhere: /{'/'.join(steps[:depth])} is {_shape(value)}")
    return value


def _shape(value: Any) -> str:
    if isinstance(value, dict):
        return f"an object with the keys {_as_text(preview(list(value), 300))}"
    return f"a list of {len(value)} items, counted from 0" if isinstance(value, list) else "no list or object"


def _search(value: Any, pointer: str, sought: re.Pattern[str], skip: int, length: int) -> dict[str, Any]:
    hits = _hits(value, pointer, sought)
    if next(_hits(value, pointer, sought), None) is None:
        hits = _hits(_as_text(value), pointer, sought)  # such as "id":7, which spans a key and its value
    shown: list[dict[str, Any]] = []
    for hit in islice(hits, skip, None):
        length -= len(_as_text(hit))
        if len(shown) == _MOST_HITS or (shown and length < 0):
            return {"hits": shown, "next_offset": skip + len(shown)}
        shown.append(hit)
    return {"hits": shown}


def _hits(value: Any, pointer: str, sought: re.Pattern[str]) -> Iterator[dict[str, Any]]:
    if not isinstance(value, list | dict):
        text, end = _as_text(value), 0
        while found := sought.search(text, end):
            start, end = max(found.start() - _AROUND, 0), found.end() + _AROUND
            place = {"offset": start} if start or end < len(text) else {}
            yield {"pointer": pointer[:_LONGEST_POINTER], **place, "text": text[start:end]}
        return
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        in_key = type(step) is str and sought.search(step)
        kind = type(item)
        if in_key or kind is dict or kind is list or sought.search(str(item) if kind is int else _as_text(item)):
            below = pointer + jsontext.pointer([step])
            if in_key:
                yield {"pointer": below[:_LONGEST_POINTER], "text": _as_text(preview(item, 2 * _AROUND))}
            yield from _hits(item, below, sought)
