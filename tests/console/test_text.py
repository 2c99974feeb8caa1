import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.console.web import Document
from toolfleet.console.text import hides_text, preview, span, visible


@given(st.text(st.characters() | st.sampled_from("<>&\"'\n\u202e\ud800")))
def test_any_text_stays_text_and_can_be_read_back(text):
    page = Document(visible(text))
    assert {tag for tag, _ in page.tags} <= {"mark", "span"}
    assert page.text.replace("\n", "").isprintable()
    assert all(character in page.text or f"U+{ord(character):04X}" in page.text for character in text)


@pytest.mark.parametrize(
    "code", [0, 0x1B, 0xA0, 0xAD, 0x200B, 0x202E, 0x2066, 0x2028, 0x3164, 0xFE0F, 0xE0041, 0xE0100]
)
def test_what_draws_nothing_is_marked(code):
    assert visible(f"a{chr(code)}b") == f"a<mark>U+{code:04X}</mark>b"
    assert hides_text({"to": [{chr(code): 1}]})


def test_other_scripts_and_line_ends_raise_no_alarm():
    assert visible("שלום 東京 é") == "שלום 東京 é"
    assert not hides_text({"body": "שלום\r\n\t東京\n", "n": [1, None]})


def test_a_preview_says_how_much_it_leaves_out():
    assert Document(preview("x" * 1140)).text == "x" * 140 + " … 1,000 more characters"
    assert Document(preview({"to": "<a>", "n": 5})).text == 'to: "<a>", n: 5'


def test_spans():
    assert [span(s) for s in (-1, 59, 60, 3660, 200_000)] == ["0 s", "59 s", "1 min", "1 h 1 min", "2 d 7 h"]
