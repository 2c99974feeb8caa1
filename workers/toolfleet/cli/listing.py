"""Tables and fields for people. Every value is printed as text, whoever wrote it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from toolfleet.cli.common import print_json
from toolfleet.telemetry.characters import hidden_places

_WIDEST_COLUMN = 40


def as_text(value: Any) -> str:
    if value is None:
        return "-"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if not (hidden := hidden_places(text)):
        return text
    return "".join(ascii(character)[1:-1] if place in hidden else character for place, character in enumerate(text))


class Listing:
    """Prints rows as they come: as JSON lines, or as a table of some of their fields.

    A long value pushes its row out of line rather than being cut, since a cut id is no use in the next command.
    """

    def __init__(self, columns: Sequence[str], *, as_json: bool) -> None:
        self._columns = columns
        self._as_json = as_json
        self._widths = [0] * len(columns)
        self.count = 0

    def add(self, rows: Sequence[Mapping[str, Any]]) -> None:
        if self._as_json:
            for row in rows:
                print_json(row)
        elif rows:
            lines = [] if self.count else [[name.upper() for name in self._columns]]
            lines += [[as_text(row[name]) for name in self._columns] for row in rows]
            for index, column in enumerate(zip(*lines, strict=True)):
                self._widths[index] = min(_WIDEST_COLUMN, max(self._widths[index], *map(cell_len, column)))
            print("\n".join(map(self._line, lines)), flush=True)
        self.count += len(rows)

    def _line(self, cells: list[str]) -> str:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, self._widths, strict=True))
        return "  ".join(padded).rstrip()


def print_fields(fields: Mapping[str, Any], *, as_json: bool) -> None:
    """One thing: as a JSON line, or a line for each field that has a value."""
    if as_json:
        return print_json(fields)
    width = max(map(len, fields))
    lines = (f"{name.replace('_', ' '):{width}}  {as_text(v)}" for name, v in fields.items() if v not in (None, []))
    return print("\n".join(lines), flush=True)
