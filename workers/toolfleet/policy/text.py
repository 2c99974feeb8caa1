"""Comparing text that a model may have disguised."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence

# Controls, accents and characters that have no width.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u0300-\u036f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    r"\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff\U000e0000-\U000e0fff]"
)
# For each ASCII character, those that pass for it in either case.
_LOOK_ALIKES = {
    "a": "\u0430\u03b1\u0251", "b": "\u0432\u03b2", "c": "\u0441", "d": "\u0501", "e": "\u0435\u03b5", "g": "\u0261",
    "h": "\u043d\u04bb\u03b7", "i": "\u0456\u03b9\u0131", "j": "\u0458", "k": "\u043a\u03ba", "l": "\u04cf",
    "m": "\u043c\u03bc", "n": "\u03bd", "o": "\u043e\u03bf", "p": "\u0440\u03c1", "q": "\u051b", "s": "\u0455",
    "t": "\u0442\u03c4", "w": "\u051d", "x": "\u0445\u03c7", "y": "\u0443\u03c5", "z": "\u03b6",
    "-": "\u2010\u2012\u2013\u2014\u2212", ".": "\u3002", "/": "\u2044\u2215", "'": "\u2018\u2019", '"': "\u201c\u201d",
}  # fmt: skip
_TO_ASCII = {ord(other): letter for letter, others in _LOOK_ALIKES.items() for other in others}
_LATIN_LIKE = r"[\u0250-\u02af\u0370-\u058f\u13a0-\u13ff\u1d00-\u1dbf\u2c80-\u2cff\ua4d0-\ua4ff]"
_MIXED = re.compile(f"[a-z]{_LATIN_LIKE}|{_LATIN_LIKE}[a-z]")


def _bare(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKD", text).casefold()).split())


def _skeleton(text: str) -> str:
    return _bare(text).translate(_TO_ASCII)


def mixes_alphabets(text: str) -> bool:
    """Whether a Latin letter touches one of a similar alphabet, which catches look-alikes that no table lists."""
    return not text.isascii() and _MIXED.search(_bare(text)) is not None


class Texts:
    """The texts, or glob patterns, that a condition compares a value with."""

    def __init__(self, texts: Sequence[str], *, globs: bool) -> None:
        self._exact = _matcher(texts, globs)
        self._loose = _matcher([_skeleton(text) for text in texts], globs)

    def has(self, text: str) -> bool | None:
        """None when the answer depends on case, spacing, accents, Unicode form or look-alike letters."""
        exact = self._exact.match(text) is not None
        return exact if exact == (self._loose.match(_skeleton(text)) is not None) else None


def _matcher(texts: Sequence[str], globs: bool) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(text) if globs else re.escape(text) + r"\Z" for text in texts))
