"""Finding the one JSON value in what a model wrote. Nothing is ever completed or guessed."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolfleet.tools.arguments.digits import lost_digits
from toolfleet_contracts import jsontext
from toolfleet_contracts.jsontext import JsonError, TooDeep

_FENCE = "```"
_LANGUAGE = re.compile(r"\A(json\w*|[A-Za-z]\w*(?=[ \t]*\r?\n))", re.IGNORECASE)
_OPENING = re.compile(r'\{|\[(?=\s*[\[{"])')
# Signs that the text around a value is more JSON, so that the value is only a part, or one of several.
_MORE_JSON = re.compile(r"""\{\s*(["']|\w+\s*:|\Z)|"\s*:""")
_STRING = r'"(?:[^"\\]++|\\.)*+"?'  # also one that is never closed, so that no text is scanned twice
_STRINGS = re.compile(_STRING, re.DOTALL)
_STRINGS_AND_BRACES = re.compile(_STRING + "|[{}]", re.DOTALL)
_RAW_CONTROL = re.compile(r"\\.|([\x00-\x1f]+)", re.DOTALL)
_ESCAPES = {code: json.dumps(chr(code))[1:-1] for code in range(0x20)}
_ONLY_FENCES = re.compile(r"(?:\s|```(?:json)?)*+")
# Signs of arguments in another notation: q="x", <q>x</q>, q: x.
_OTHER_NOTATION = re.compile(r'[=<>"(\[]|:\s*+\S')
_MOST_OBJECTS = 16

_FENCED, _IN_PROSE = "removed a code fence", "removed text around the JSON"
_ESCAPED = "escaped a line break or control character in a string"


class Found(NamedTuple):
    value: Any
    repairs: list[str]
    """What was changed in the text to get the value, such as "removed a code fence"."""
    source: str
    """The JSON text that it was parsed from."""


def extract_json(text: str, max_depth: int = jsontext.MAX_DEPTH) -> tuple[Any, list[str]]:
    """Return the value in `text` and what was done to reach it, or raise JsonError."""
    return find_json(text, max_depth)[:2]


def find_json(text: str, max_depth: int = jsontext.MAX_DEPTH) -> Found:
    try:
        return Found(parse(text, max_depth), [], text)
    except (TooDeep, _RepeatedKey):
        raise
    except JsonError:
        pass
    candidates: list[tuple[str, list[str]]] = [(text, [])]
    if (fenced := _inside_fence(text)) is not None:
        candidates.insert(0, (fenced, [_FENCED]))
    elif (embedded := _inside_prose(text)) is not None:
        candidates.insert(0, (embedded, [_IN_PROSE]))
    failures = []
    for candidate, repairs in candidates:
        try:
            return parse_leniently(candidate, max_depth, *repairs)
        except (TooDeep, _RepeatedKey):
            raise
        except JsonError as error:
            failures.append(error)
    if (found := _only_object(text, max_depth)) is None:
        raise failures[0]
    return found


def parse_leniently(text: str, max_depth: int, *repairs: str) -> Found:
    """Like `parse`, but a string may hold raw line breaks and other control characters."""
    try:
        return Found(parse(text, max_depth), [*repairs], text)
    except JsonError as error:
        if "control character" not in str(error):
            raise
    escaped = _STRINGS.sub(lambda string: _RAW_CONTROL.sub(_escape, string[0]), text)
    return Found(parse(escaped, max_depth), [*repairs, _ESCAPED], escaped)


def _escape(found: re.Match[str]) -> str:
    return found[1].translate(_ESCAPES) if found[1] else found[0]


def parse(text: str, max_depth: int) -> Any:
    """Parse JSON text, refusing a key given twice with different values: nobody knows which one was meant."""
    value = jsontext.loads(text, max_depth)
    # Each key takes a colon, so most flat objects need no second look.
    if text.count(":") > (len(value) if isinstance(value, dict) else 0):
        _KEY_CHECKER.decode(text.removeprefix("\ufeff"))
    return value


class _RepeatedKey(JsonError):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        written: dict[str, bytes] = {}
        for key, value in pairs:
            text = jsontext.dumps(value)  # compared as text, since True == 1
            if written.setdefault(key, text) != text:
                raise _RepeatedKey(f"gives the key {json.dumps(key[:64])} twice, with different values")
    return fields


_KEY_CHECKER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _inside_fence(text: str) -> str | None:
    before, _, rest = text.partition(_FENCE)
    inside, closed, after = rest.rpartition(_FENCE)
    if not closed or _MORE_JSON.search(before) or _MORE_JSON.search(after):
        return None
    return _LANGUAGE.sub("", inside.strip("`"))


def _inside_prose(text: str) -> str | None:
    opening = _OPENING.search(text)
    if opening is None:
        return None
    start = opening.start()
    end = text.rfind("}" if opening.group() == "{" else "]") + 1
    before, inside, after = text[:start], text[start:end], text[end:]
    if not inside[1:-1].strip() or not (before + after).strip():
        return None  # "{}" in a sentence is not a call
    return inside if _is_prose(before) and _is_prose(after) and not re.match(r'\s*,\s*("|\Z)', after) else None


def _is_prose(text: str) -> bool:
    return not ("{" in text or "}" in text or text.count("[") != text.count("]") or _MORE_JSON.search(text))


def _only_object(text: str, max_depth: int) -> Found | None:
    """The object of a text that repeats it, or joins it to `{}`, as servers do when they put a stream together."""
    spans = list(_objects(text))
    if not spans or len(spans) > _MOST_OBJECTS:
        return None
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    before, *between, after = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    if not all(map(_is_prose, [before, after])) or re.match(r'\s*[,:"\'\[\d-]', after):
        return None
    if any(not _ONLY_FENCES.fullmatch(words) for words in between):
        return None  # they may offer a choice, or ask for two calls
    try:
        objects = [parse_leniently(text[start:end], max_depth) for start, end in spans]
    except JsonError:
        return None
    full = [found for found in objects if found.value]
    if len({_meaning(found) for found in full}) > 1:
        return None
    repairs = [_IN_PROSE] if "".join([before, *between, after]).strip(" \t\r\n") else []
    if len(full) < len(objects):
        # "{}" within a sentence is not a call. Beside arguments in another notation, it is not the whole call.
        starts_sentence = not (words := before.rstrip(" \t\ufeff")) or words[-1] in ".:!\r\n"
        if not full and (not starts_sentence or any(map(_OTHER_NOTATION.search, (before, after)))):
            return None
        repairs += ["removed an empty object"] if len(objects) > 1 else []
    repairs += ["removed a repeat of the object"] if len(full) > 1 else []
    first = (full or objects)[0]
    return Found(first.value, repairs + first.repairs, first.source)


def _objects(text: str) -> Iterator[tuple[int, int]]:
    """Where each outermost pair of braces starts and ends. It stops at one that is never closed."""
    end = 0
    for _ in range(_MOST_OBJECTS + 1):
        if (start := text.find("{", end)) < 0:
            return
        depth = 0
        for token in _STRINGS_AND_BRACES.finditer(text, start):
            depth += (token[0] == "{") - (token[0] == "}")
            if not depth:
                yield start, (end := token.end())
                break
        else:
            return


def _meaning(found: Found) -> tuple[str, frozenset[Any]]:
    return json.dumps(found.value, sort_keys=True), frozenset(lost_digits(found.source).items())
