"""Finding the one JSON value in what a model wrote. Nothing is ever completed or guessed."""

import json
import re
from typing import Any

from toolfleet_contracts import jsontext
from toolfleet_contracts.jsontext import JsonError, TooDeep

_FENCE = "```"
_LANGUAGE = re.compile(r"\A(json\w*|[A-Za-z]\w*(?=[ \t]*\r?\n))", re.IGNORECASE)
_OPENING = re.compile(r'\{|\[(?=\s*[\[{"])')
# Signs that the text around a value is more JSON, so that the value is only a part, or one of several.
_MORE_JSON = re.compile(r"""\{\s*(["']|\w+\s*:|\Z)|"\s*:""")


def extract_json(text: str, max_depth: int = jsontext.MAX_DEPTH) -> tuple[Any, list[str]]:
    """Return the value in `text` and what was removed to reach it, or raise JsonError."""
    try:
        return parse(text, max_depth), []
    except (TooDeep, _RepeatedKey):
        raise
    except JsonError:
        if (fenced := _inside_fence(text)) is not None:
            return parse(fenced, max_depth), ["removed a code fence"]
        if (embedded := _inside_prose(text)) is not None:
            return parse(embedded, max_depth), ["removed text around the JSON"]
        raise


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
        return None  # "{}" in a sentence is no call
    for prose in (before, after):
        if "{" in prose or "}" in prose or prose.count("[") != prose.count("]") or _MORE_JSON.search(prose):
            return None
    return None if re.match(r'\s*,\s*("|\Z)', after) else inside
