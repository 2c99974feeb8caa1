"""A small JSON value that shows a large one's shape, its sizes and its first items."""

from itertools import islice
from typing import Any

from toolfleet_contracts import jsontext
from toolfleet_contracts.stored import REF

# From the most telling to the smallest: items of a list, keys of an object, characters of a text, and levels.
_DETAILS = (
    (200, 200, 2000, 12),
    (50, 100, 500, 10),
    (10, 60, 300, 8),
    (5, 40, 120, 6),
    (3, 30, 60, 5),
    (2, 20, 40, 4),
    (1, 20, 30, 3),
    (1, 10, 20, 2),
    (1, 6, 20, 1),
)


class _TooLarge(Exception):
    pass


def preview(value: Any, max_bytes: int) -> Any:
    """The value itself if its JSON has at most `max_bytes`. The cost follows `max_bytes`, not the value's size."""
    if isinstance(value, str):
        kept = max_bytes
        while len(jsontext.dumps(shown := _text(value, kept))) > max_bytes and kept:
            kept = kept * 9 // 10
        return shown
    for detail in ((max_bytes, max_bytes, max_bytes, jsontext.ANY_DEPTH), *_DETAILS):
        try:
            shown = _Sketch(*detail[:3], max_bytes).of(value, detail[3])
        except _TooLarge:
            continue
        if len(jsontext.dumps(shown)) <= max_bytes:
            return shown
    return _Sketch(0, 0, 0, max_bytes).of(value, 0)


class _Sketch:
    def __init__(self, items: int, keys: int, characters: int, max_values: int) -> None:
        self._items, self._keys, self._characters, self._left = items, keys, characters, max_values

    def of(self, value: Any, levels: int) -> Any:
        if self._left < 0:
            raise _TooLarge
        self._left -= 1
        if isinstance(value, str):
            return value if REF.fullmatch(value) else _text(value, self._characters)  # half a ref is of no use
        if not (value and isinstance(value, list | dict)):
            return "… (a long number)" if isinstance(value, int) and value.bit_length() > 256 else value
        size = len(value)
        if not levels:
            return f"… (a list of {size} items)" if isinstance(value, list) else f"… (an object of {size} keys)"
        if isinstance(value, list):
            first = [self.of(item, levels - 1) for item in value[: self._items]]
            return first if size <= self._items else [*first, f"… ({size} items in all)"]
        longest = max(self._characters, 100)
        fields = {_text(key, longest): self.of(item, levels - 1) for key, item in islice(value.items(), self._keys)}
        return fields if size <= self._keys else fields | {"…": f"({size} keys in all)"}


def _text(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text)} characters in all)"
