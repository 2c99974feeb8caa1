"""The search terms of a text in any script. Indexes hold them, so a change here is a new version of the schema."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

# Thai and Lao, Tibetan and Myanmar, Khmer, kana and Han, and Hangul, whose particles join the word before them.
_UNSPACED = re.compile("([\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]+)")
# Latin, Greek and Cyrillic accents, and the vowel marks of Hebrew and Arabic, which people leave out.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u05b0-\u05bd\u05c1\u05c2\u064b-\u0652]")
_STEM = 5


def terms(text: str) -> Iterator[str]:
    """Each is made of letters, marks and digits only."""
    bare = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    composed = unicodedata.normalize("NFC", bare)
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in composed)
    for word in _UNSPACED.sub(r" \1 ", spaced).split():
        if _UNSPACED.match(word):
            yield from map("".join, pairwise(word))
            yield from (c for c in word if len(word) == 1 or unicodedata.name(c, "").startswith("CJK"))
        else:
            yield word
            if len(word) > _STEM and not word.isascii():  # SQLite stems only English
                yield word[:_STEM]
