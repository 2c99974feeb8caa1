"""Reading a TOML file that a person wrote, with errors that name what an editor or a web page did to it."""

import re
import tomllib
import unicodedata
from typing import Any

_CURLY_QUOTE = re.compile("[\u2018-\u201f\xab\xbb]")


class NotToml(ValueError):
    """The message is one line, with the cause and the fix."""


def read_toml(data: bytes) -> dict[str, Any]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise NotToml("it is not UTF-8; save it as UTF-8") from None
    if "\0" in text:
        raise NotToml("it holds zero bytes, as UTF-16 does; save it as UTF-8")
    if re.search("\r(?!\n)", text):
        raise NotToml("a line ends in a carriage return alone; save it with LF or CRLF line endings")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        fix = None
        if at := re.search(r"at line (\d+), column (\d+)", str(error)):
            line, column = text.split("\n")[int(at[1]) - 1], int(at[2]) - 1
            fix = typography(line[column : column + 1]) or typography(line)
        raise NotToml(f"it is not valid TOML: {error}" + (f"; {fix}" if fix else "")) from None


def typography(line: str) -> str | None:
    """The fix for what a word processor or a web page did to a line."""
    if line.lstrip().startswith("```"):
        return "remove the Markdown fence"
    if _CURLY_QUOTE.search(line):
        return "replace the curly quotes with straight ones"
    for character in line:
        kind = unicodedata.category(character)
        if character not in " \t\r\n" and kind in ("Zs", "Zl", "Zp", "Cf", "Cc"):
            name = unicodedata.name(character, "control character").lower()
            fix = "replace it with an ordinary space" if kind == "Zs" else "remove it"
            return f"there is an invisible character U+{ord(character):04X} ({name}); {fix}"
    return None
