import pytest

from toolfleet.tools.define.docstrings import read_docstring

A, B = {"a": "One."}, {"a": "One.", "b": "Two."}


@pytest.mark.parametrize(
    ("text", "description", "notes"),
    [
        ("Do.\n\nMore.\n\nArgs:\n    a: One.\n\nReturns:\n    It.\n\nRaises:\n    Error: No.", "Do.\n\nMore.", A),
        ("Do.\n\nArgs:\n    a: One.\n\nWarning:\n    It is final.", "Do.\n\nWarning:\n    It is final.", A),
        ("Do.\n\nArgs:\n    a: One.\nWarning: final.", "Do.\n\nWarning: final.", A),
        ("Do.\n\nArgs:\n    a: One.\n\nAsk.\n\nReturns:\n    It.\n\nOnce.", "Do.\n\nAsk.\n\nOnce.", A),
        ("Do.\n\nArgs:\n    a: One.\n\nKeyword Args:\n    b (int): Two.", "Do.", B),
        ("Do.\n\nKeyword arguments:\n    a: One.", "Do.", A),
        ("Args:\n        a: One.\n\n        b: Two.\n    ", "", B),
        ("\n    Args:\n        a: One.\n        b: Two.\n\n    Ask first.\n    ", "Ask first.", B),
        ("Do.\n\nArgs:\na: One.\nb: Two.\n\nAsk first.", "Do.\n\nAsk first.", B),
        ("Do.\n\nParameters\n----------\na : int\n    One.\n\nb\n    Two.\n\nAsk first.", "Do.\n\nAsk first.", B),
        ("Do.\n\nParams\n------\na\n    One.\n\nWarnings\n--------\nFinal.", "Do.\n\nWarnings\n--------\nFinal.", A),
        ("Do.\n\n:param a: One.\n:returns: It.\n\nAsk.\n\n:warning: Final.", "Do.\n\nAsk.\n\n:warning: Final.", A),
        ("Do.\n\nArgs:\n    whatever you like", "Do.\n\nArgs:\n    whatever you like", {}),
        (None, "", {}),
    ],
)
def test_all_the_prose_and_every_note_is_kept(text, description, notes):
    assert read_docstring(text) == (description, notes)


def test_a_warning_that_is_indented_like_a_parameter_is_kept():
    description, notes = read_docstring("Delete.\n\nArgs:\n    note: Why.\n    Warning: There is no undo.")
    assert description == "Delete.\n\nWarning: There is no undo." and notes["note"] == "Why."
