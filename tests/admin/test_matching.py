import pytest

from toolfleet.admin.matching import has_words, matches, meant


@pytest.mark.parametrize("typed", ["send email", "SendEmail", " send_email ", "EMAIL", "send\u00a0email", "", None])
def test_case_spaces_and_part_of_a_name_match(typed):
    assert matches(typed, None, "send_email")


@pytest.mark.parametrize("typed", ["email send", "sms", "-", "send_emails"])
def test_other_text_does_not(typed):
    assert not matches(typed, None, "send_email")


def test_words_may_be_in_any_order_and_any_text():
    assert has_words("ACME email", "send_email", "acme") and not has_words("acme sms", "send_email", "acme")


def test_a_whole_name_means_only_itself():
    names = "acme", "Acme", "acme-eu", "globex"
    assert [sorted(meant(typed, names)) for typed in ("acme", "acme ", "ACME", "cme", "ACME EU", "initech")] == [
        ["acme"],
        ["acme"],
        ["Acme", "acme"],
        ["Acme", "acme", "acme-eu"],
        ["acme-eu"],
        [],
    ]
