"""The digits of JSON numbers that a 64-bit float cannot hold, kept for parameters that are Decimals."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

from toolfleet.tools.arguments.paths import Path

Digits = dict[Path, str]

_MAY_LOSE = re.compile(r"[\d.]{16}|\d[eE]-\d{3}")  # a float holds any 15 digits, unless it is very small
_LONGEST_PLAIN = 400


class _Inexact(str):
    __slots__ = ()


def lost_digits(text: str, at: Path = ()) -> Digits:
    """The numbers in valid JSON text that parsing rounds, as they were written, by their paths below `at`."""
    return dict(_find(_DECODER.decode(text.removeprefix("\ufeff")), at)) if _MAY_LOSE.search(text) else {}


def _number(text: str) -> _Inexact | None:
    try:
        exact = Decimal(text)
    except InvalidOperation:
        return _Inexact(text)
    if exact == Decimal(repr(float(text))):
        return None
    return _Inexact(f"{exact:f}" if abs(exact.adjusted()) < _LONGEST_PLAIN else text)


def _find(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    for step, item in value.items() if type(value) is dict else enumerate(value) if type(value) is list else ():
        if type(item) in (_Inexact, dict, list):
            yield from _find(item, (*path, step))
    if type(value) is _Inexact:
        yield path, str(value)


_DECODER = json.JSONDecoder(parse_float=_number, strict=False)
