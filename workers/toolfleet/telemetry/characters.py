"""Finds the characters that can deceive a reader: those that draw nothing, or reorder text.

Several such characters are also part of ordinary writing. Those pass where their script or emoji needs them.
"""

import re
import unicodedata

# Python calls these printable, yet they draw nothing: fillers, variation selectors and the blank Braille cell.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U0001d159\U000e0100-\U000e01ef]"
)
_WIDE_SPACES = "\u00a0\u2002-\u2005\u2007-\u2009\u202f\u3000"
_ARABIC_SIGNS = "\u0600-\u0605\u06dd"
_NEW_EMOJI = "\U0001f6d8-\U0001f6df\U0001fa70-\U0001faff"  # some are later than Python's tables
_EMOJI = (
    "\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23ff\u24c2\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55"
    "\u3030\u303d\u3297\u3299\U0001f000-\U0001faff"
)
_JOINING_SCRIPTS = "\u0620-\u06dc\u06de-\u077f\u08a0-\u08e1\u0900-\u0dff\u1000-\u109f\u1780-\u17b3\ufb50-\ufdfc"
_UNSPACED_SCRIPTS = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17b3\u17b6-\u17dd"
_SUBDIVISIONS = "|".join("".join(chr(0xE0000 + ord(c)) for c in code) for code in ("gbeng", "gbsct", "gbwls"))
_ORDINARY = re.compile(
    "|".join(
        [
            f"[{_WIDE_SPACES}{_ARABIC_SIGNS}{_NEW_EMOJI}]",
            f"(?<=[{_EMOJI}])(?:[\ufe0e\ufe0f]?\u200d(?=[{_EMOJI}])|[\ufe0e\ufe0f])",
            "(?<=[0-9#*])\ufe0f(?=\u20e3)",
            f"(?<=\U0001f3f4)(?:{_SUBDIVISIONS})\U000e007f",
            f"(?<=[{_JOINING_SCRIPTS}])[\u200c\u200d](?!\\d)",
            "(?<=[0-9A-Za-z)»])\u200c(?=[\u0620-\u064a\u066e-\u06d3])",  # a Persian ending on a foreign word
            f"(?<=[{_UNSPACED_SCRIPTS}])\u200b(?=[{_UNSPACED_SCRIPTS}])",
            "(?<=[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f])[\ufe00-\ufe02\U000e0100-\U000e010f]",
            "(?<=[\u1820-\u18aa])[\u180b-\u180f]",
        ]
    )
)
_DIRECTION_MARKS = "\u200e\u200f\u061c"
_AROUND = 12


def is_plain(text: str) -> bool:
    return text.isprintable() and not _BLANK.search(text)


def hidden_places(text: str) -> set[int]:
    """Where the text has such characters. Tabs and line ends count."""
    if is_plain(text):
        return set()
    places = {place for place, character in enumerate(text) if not is_plain(character)}
    for found in _ORDINARY.finditer(text):
        places.difference_update(range(*found.span()))
    marks = [place for place in places if text[place] in _DIRECTION_MARKS]
    if marks and any(unicodedata.bidirectional(character) in ("R", "AL") for character in text if character.isalpha()):
        places.difference_update([place for place in marks if _only_sets_direction(text, place, places)])
    return places


def _only_sets_direction(text: str, place: int, hidden: set[int]) -> bool:
    """Right-to-left writing uses single marks. One between two numbers can swap them, and one in a word hides there."""
    if any(near in hidden and text[near] not in "\r\n\t" for near in (place - 1, place + 1)):
        return False
    before, after = text[max(place - _AROUND, 0) : place], text[place + 1 : place + _AROUND]
    in_a_word = len(beside := before[-1:] + after[:1]) == 2 and beside.isascii() and beside.isalnum()
    return not (in_a_word or (re.search(r"\d\W*$", before) and re.match(r"\W*\d", after)))
