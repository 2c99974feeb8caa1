import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.console.web import Document
from toolfleet.cli.listing import as_text
from toolfleet.console.text import hides_text, preview, span, visible


@given(st.text(st.characters() | st.sampled_from("<>&\"'\n\u202e\ud800")))
def test_any_text_stays_text_and_can_be_read_back(text):
    page = Document(visible(text))
    assert {tag for tag, _ in page.tags} <= {"mark", "span"}
    assert not set(page.text) & set("\u202e\ud800\x00\x1b\r")
    assert all(character in page.text or f"U+{ord(character):04X}" in page.text for character in text)


@pytest.mark.parametrize("code", [0, 0x1B, 0xAD, 0x200B, 0x202E, 0x2066, 0x2028, 0x3164, 0xFE0F, 0xE0041, 0xE0100])
def test_what_draws_nothing_is_marked(code):
    assert visible(f"a{chr(code)}b") == f"a<mark>U+{code:04X}</mark>b"
    assert hides_text({"to": [{chr(code): 1}]})


def test_other_scripts_and_line_ends_raise_no_alarm():
    assert visible("שלום 東京 é") == "שלום 東京 é"
    assert not hides_text({"body": "שלום\r\n\t東京\n", "n": [1, None]})


ORDINARY = [
    "Thanks \u2764\ufe0f",
    "\U0001f468\u200d\U0001f469\u200d\U0001f467 1\ufe0f\u20e3 \U0001f3f3\ufe0f\u200d\U0001f308",
    "Total\u00a0: 1\u202f200,50\u00a0€",
    "می\u200cخواهم کتاب\u200cها را",
    "שלום\u200f (test)",
    "क्\u200dष",
    "東京\u3000駅",
]
DECEIVING = [
    "pay\u200dpal",
    "1\u200c000",
    "\u2764\ufe0f\ufe0f\ufe01",
    "\U0001f3f4\U000e0070\U000e0061\U000e0079\U000e007f",
    "می\u200c\u200cخواهم",
    "שלום 12\u200f 34",
    "12\u200f34",
    "שלום \u202eabc",
]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_writing_is_shown_as_it_is(text):
    assert visible(text) == as_text(text) == text and not hides_text([text])


@pytest.mark.parametrize("text", DECEIVING)
def test_the_same_characters_out_of_place_raise_the_alarm(text):
    assert "<mark>" in visible(text) and as_text(text) != text and hides_text([text])


def test_a_preview_says_how_much_it_leaves_out():
    assert Document(preview("x" * 1140)).text == "x" * 140 + " … 1,000 more characters"
    assert Document(preview({"to": "<a>", "n": 5})).text == 'to: "<a>", n: 5'


def test_spans():
    assert [span(s) for s in (-1, 59, 60, 3660, 200_000)] == ["0 s", "59 s", "1 min", "1 h 1 min", "2 d 7 h"]
