"""A docstring as a description and notes on parameters.

docstring_parser reads the parameters. It drops whatever follows them, so the prose is taken out here first.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from enum import Enum

import docstring_parser

_PARAMETERS = r"Args|Arguments|Parameters|Params|(?:Keyword|Other|Optional) (?:Args|Arguments|Parameters|Params)|Kwargs"
_UNUSED = r"Returns?|Yields?|Receives?|Raises?|Warns?|Exceptions|Except|Attributes?|Examples?|References?|See Also"
_GOOGLE = re.compile(rf"(?:((?i:{_PARAMETERS}))|Returns|Yields|Raises|Exceptions|Except|Attributes|Examples?):\s*")
_NUMPY = re.compile(rf"(?:((?i:{_PARAMETERS}))|{_UNUSED})\s*")
_ASIDES = ("note", "warning", "attention", "caution", "danger", "important")
_FIELD = re.compile(rf"[:@](?!(?:{'|'.join(_ASIDES)})\b)\w+[^:]*:(?:\s.*)?")
_UNDERLINE = re.compile(r"-{3,}\s*")
_ENTRY = re.compile(r"\*{0,2}[a-z_]\w*( \(.*\))?:.*")


class _Kind(Enum):
    PROSE = "prose"
    SECTION = "section"


def read_docstring(text: str | None) -> tuple[str, dict[str, str]]:
    """The description and each parameter's note. Sections on results, errors and examples are left out."""
    parts = list(_parts(inspect.cleandoc(text or "").splitlines()))
    sections = [docstring_parser.parse(f"Summary.\n\n{part}") for kind, part in parts if kind is _Kind.SECTION]
    if not all(section.meta for section in sections):  # one cannot be read, so the model gets the text as it is
        parts = [(_Kind.PROSE, inspect.cleandoc(text or ""))]
    first, _, rest = "\n\n".join(part for kind, part in parts if kind is _Kind.PROSE).partition("\n")
    description = ("\n\n" if rest.startswith("\n") else "\n").join(filter(None, (first, rest.strip())))
    entries = [entry for section in sections for entry in section.params]
    notes = {entry.arg_name: " ".join(entry.description.split()) for entry in entries if entry.description}
    # A "Warning:" that is indented like a parameter is read as one.
    asides = [f"{name}: {note}" for name, note in notes.items() if not name.islower() and name.lower() in _ASIDES]
    return "\n\n".join(filter(None, (description, *(aside for aside in asides if aside not in description)))), notes


def _parts(lines: list[str]) -> Iterator[tuple[_Kind, str]]:
    start = at = 0
    while at <= len(lines):
        section = _section(lines, at) if at < len(lines) else ([], at + 1)
        if section is None:
            at += 1
            continue
        if prose := "\n".join(lines[start:at]).strip("\n"):
            yield _Kind.PROSE, prose
        if section[0]:
            yield _Kind.SECTION, "\n".join(section[0]).rstrip()
        start = at = section[1]


def _section(lines: list[str], at: int) -> tuple[list[str], int] | None:
    """The section that starts at this line, in a form that the parser reads, and the line after it."""

    def line(number: int) -> str:
        return lines[number].rstrip() if number < len(lines) else ""

    def is_flush(number: int) -> bool:
        return bool(line(number)) and not line(number)[0].isspace()

    def first(start: int, ends: Callable[[int], object]) -> int:
        return next((number for number in range(start, len(lines)) if is_flush(number) and ends(number)), len(lines))

    def is_sentence(number: int) -> bool:
        is_entry = " " not in line(number) or " : " in line(number) or line(number + 1).startswith(" ")
        return not line(number - 1) and (not is_entry or line(number).endswith(":"))

    if (title := _NUMPY.fullmatch(line(at))) and line(at + 1) == "-" * len(line(at)):
        is_free = line(at).startswith(("Example", "Reference", "See"))
        end = first(at + 3, lambda n: _UNDERLINE.fullmatch(line(n + 1)) or (not is_free and is_sentence(n)))
        name = "Parameters" if title[1] else line(at)
        return [name, "-" * len(name), *lines[at + 2 : end]], end
    if title := _GOOGLE.fullmatch(line(at)):
        name = "Args:" if title[1] else line(at)
        if not is_flush(at + 1):
            end = first(at + 1, lambda _: True)
            return [name, *lines[at + 1 : end]], end
        # Entries with no indent, as they also come out when the title is on the docstring's first line.
        end = first(at + 1, lambda n: _GOOGLE.fullmatch(line(n)) or not (line(n - 1) or _ENTRY.fullmatch(line(n))))
        return [name, *(f"    {each}" for each in lines[at + 1 : end])], end
    if _FIELD.fullmatch(line(at)):
        end = first(at + 1, lambda n: not line(n - 1) or line(n).startswith((":", "@")))
        return lines[at:end], end
    return None
