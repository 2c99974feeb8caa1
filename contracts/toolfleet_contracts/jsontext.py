"""JSON text to values and back, with no value changed on the way."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import pydantic_core

MAX_DEPTH = 64
ANY_DEPTH = 190
"""For text that we wrote or checked before: above any setting, and within what the parser takes."""
_SHORT = 200  # characters: with an exponent below 100, too few for the digits of a float that overflows
_LONG_EXPONENT = re.compile(r"[eE]\+?\d{3}")


class JsonError(ValueError):
    """The text is not JSON that can be read exactly. The message gives the cause and never quotes the text."""


class TooDeep(JsonError):
    def __init__(self, max_depth: int) -> None:
        super().__init__(f"is nested more than {max_depth} levels deep")


def loads(text: bytes | str, max_depth: int = MAX_DEPTH) -> Any:
    """Parse one JSON value. Integers stay exact at any size; NaN and infinities are refused."""
    try:
        if isinstance(text, bytes):
            text = text.decode()
        value = pydantic_core.from_json(text.removeprefix("\ufeff"), allow_inf_nan=False, cache_strings="keys")
    except UnicodeDecodeError as error:
        raise JsonError(f"is not UTF-8: {error.reason} at byte {error.start}") from None
    except (ValueError, TypeError) as error:
        if "recursion limit" in str(error):
            raise TooDeep(max_depth) from None
        raise JsonError(f"is not valid JSON: {error}") from None
    # Short text with few brackets and no huge number needs no walk, and that is most requests.
    if len(text) > _SHORT or text.count("{") + text.count("[") > max_depth or _LONG_EXPONENT.search(text):
        _check((value,), max_depth, max_depth)
    return value


def _check(values: Iterable[Any], room: int, max_depth: int) -> None:
    for value in values:
        kind = type(value)
        if kind is str:
            continue
        if kind is dict or kind is list:
            if not room:
                raise TooDeep(max_depth)
            _check(value.values() if kind is dict else value, room - 1, max_depth)
        elif kind is float and math.isinf(value):
            raise JsonError("holds a number too large for a 64-bit float")


def dumps(value: Any) -> bytes:
    """Write a value that `loads` could have returned. Unlike orjson, this takes integers past 64 bits."""
    return pydantic_core.to_json(value)


def dumps_plain(value: Any) -> bytes:
    """Write a program's own value. Raises JsonError unless `loads` can read it back, so for a date, a set or NaN."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise JsonError("holds half a surrogate pair") from None
    except (TypeError, ValueError) as error:
        raise JsonError(f"is not JSON: {error}") from None
    except RecursionError:
        raise TooDeep(MAX_DEPTH) from None
    loads(text)
    return text


def pointer(path: Iterable[str | int]) -> str:
    """The JSON Pointer of a path, with `/` for the whole."""
    return "/" + "/".join(str(step).replace("~", "~0").replace("/", "~1") for step in path)


def pointer_steps(pointer: str) -> tuple[str, ...]:
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])
