"""Arrays, data frames and database rows as dicts and lists, known by their methods so that no library is imported."""

from collections import UserString
from collections.abc import Iterator, Mapping, Sequence, Set, Sized, ValuesView
from contextlib import suppress
from itertools import islice
from typing import Any

_MISSING = ("NAType", "NaTType")  # pandas' marks for a missing value


class Pairs:
    """An object's fields, of which two may have one name, as the columns of a join do."""

    __slots__ = ("pairs",)

    def __init__(self, pairs: Iterator[tuple[Any, Any]]) -> None:
        self.pairs = pairs


def plain(value: Any, most: int) -> Any:
    """The value one step nearer to JSON, or itself. Of a long one, at least the first `most` items."""
    kind = type(value)  # methods are sought on the class, since a mock or a proxy claims to have them all

    def has(*names: str) -> bool:
        return all(hasattr(kind, name) for name in names)

    if isinstance(value, list | tuple | Mapping | Pairs):
        return value
    if kind.__name__ in _MISSING:
        return None
    if isinstance(value, UserString):
        return str(value)
    if has("iloc", "notna", "index"):
        return _pandas(value.iloc[:most])
    if has("to_dicts", "head"):  # Polars
        return value.head(most).to_dicts()
    if has("to_list", "head"):
        return value.head(most).to_list()
    if has("to_pylist", "slice"):  # Arrow
        return value.slice(0, most).to_pylist()
    if has("tolist"):
        return _array(value, most)
    if has("_fields", "__iter__"):  # SQLAlchemy's Row
        return Pairs(zip(value._fields, value, strict=True))
    if has("keys", "__getitem__") and not has("get_payload"):  # an email's keys are only its headers
        return _row(value)
    if isinstance(value, set | frozenset):
        with suppress(TypeError):
            return sorted(value)  # the same on every worker, where the items have an order
    return list(islice(value, most)) if isinstance(value, Sequence | Set | ValuesView) else value


def _row(value: Any) -> Any:
    keys = list(value.keys())
    if isinstance(value, Sized) and len(value) != len(keys):
        return value  # it holds more than its keys lead to
    # By position where it can be, since two columns may have one name.
    return Pairs(zip(keys, value if isinstance(value, Sequence) else map(value.__getitem__, keys), strict=True))


def _array(value: Any, most: int) -> Any:
    if getattr(value, "ndim", 0):
        value = value[: most // max(value.size // max(len(value), 1), 1) + 1]
    dtype = getattr(value, "dtype", None)
    if getattr(dtype, "kind", "") in ("M", "m"):  # as a list, times in nanoseconds would be bare integers
        return value.astype(str).tolist()
    if names := getattr(dtype, "names", None):
        return list(value) if value.ndim else {name: value[name] for name in names}
    return value.tolist()


def _pandas(table: Any) -> Any:
    """A frame as a list of records. An index that is more than row numbers is kept, as columns or as a series' keys."""
    is_labelled = any(name is not None for name in table.index.names) or table.index.dtype.kind not in "iu"
    if table.ndim == 2 and is_labelled and len(table):
        table = table.reset_index(allow_duplicates=True)
    cells = table.astype(object).where(table.notna(), None)
    if table.ndim == 2:
        return [Pairs(zip(table.columns, row, strict=True)) for row in cells.to_numpy().tolist()]
    is_numbered = list(table.index) == list(range(len(table))) and not is_labelled
    return cells.tolist() if is_numbered else Pairs(cells.items())
