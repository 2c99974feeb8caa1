"""Matches what a person types against names and text. No I/O.

Case, spaces and the marks that join words do not count, so `send email` finds `send_email` and `SendEmail`.
"""

import re
import unicodedata
from collections.abc import Iterable

_JOINING = re.compile(r"[\s_.-]+")


def fold(text: str) -> str:
    """The form in which texts are compared."""
    return _JOINING.sub("", unicodedata.normalize("NFKC", text).casefold())


def matches(typed: str | None, *texts: str | None) -> bool:
    """Whether it is part of one of the texts. Nothing typed matches everything."""
    if not (typed := (typed or "").strip()):
        return True
    if not (wanted := fold(typed)):  # only joining marks, which folding would turn into "everything"
        return any(typed in text for text in texts if text)
    return any(wanted in fold(text) for text in texts if text)


def has_words(typed: str | None, *texts: str | None) -> bool:
    """Whether each word is part of one of the texts, in any order. `dana` is not found in `need an admin`."""
    if not (words := (typed or "").split()):
        return True
    apart = ["\0".join(text.split()) for text in texts if text]
    return all(matches(word, *apart) for word in words)


def meant(typed: str, names: Iterable[str]) -> set[str]:
    """The names that a filter means. A whole name means only itself, so `acme` leaves out `acme-eu` if both exist."""
    known = set(names)
    for whole in (typed, typed.strip()):
        if whole in known:
            return {whole}
    partly = {name for name in known if matches(typed, name)}
    return {name for name in partly if fold(name) == fold(typed)} or partly
