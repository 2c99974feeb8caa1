"""Which arguments are secret, and what is left of a call without them."""

import json
from urllib.parse import quote_plus

import pytest
from pydantic import BaseModel, SecretStr

from toolfleet import Toolbox
from toolfleet.admin.audit import entry
from toolfleet.admin.entries import describe
from toolfleet.tools.secrets.marking import EVERYTHING, Secrets
from toolfleet.tools.secrets.redaction import REDACTED, Redaction

TEXT = {"type": "string"}
NUMBERED = {"type": "object", "properties": {"number": TEXT}}
SCHEMA = {"type": "object", "properties": {"password": TEXT, "note": TEXT, "card": NUMBERED, "invoice": NUMBERED}}


def secrets(schema=SCHEMA, **options):
    tools = Toolbox(providers=())
    tools.add("tool", lambda ctx, arguments: None, schema, effect="read", **options)
    return tools.registry.candidates("tool")[0].secrets


class Account(BaseModel):
    name: str
    key: SecretStr | None = None
    children: list["Account"] = []


class Accounts(BaseModel):
    by_name: dict[str, Account]


def test_a_tool_without_secrets_has_nothing_to_redact():
    assert secrets() is None


@pytest.mark.parametrize("option", [["pasword"], ["/card/cvc"], ["/number"], ["/"], [7], True])
def test_a_secret_that_is_no_argument_is_refused(option):
    with pytest.raises(ValueError, match="tool 'tool': secret"):
        secrets(secret=option)


def test_a_path_hides_one_place_and_a_name_hides_all():
    sent = {"card": {"number": "4242"}, "invoice": {"number": "17"}}
    assert Redaction(secrets(secret=["/card/number"]), sent).arguments == sent | {"card": {"number": REDACTED}}
    assert Redaction(secrets(secret=["number"]), sent).arguments["invoice"] == {"number": REDACTED}


def test_marks_in_a_schema_count_through_maps_lists_and_recursion():
    def account(key):
        leaf = {"name": "c", "key": key}
        return {"by_name": {"a": {"name": "a", "key": key, "children": [{"name": "b", "children": [leaf]}]}}}

    found = secrets(Accounts)
    assert Redaction(found, account("hunter2")).arguments == account(REDACTED)
    assert Secrets.from_header(found.to_header()) == found
    assert Secrets.from_header("from a later version") == EVERYTHING


@pytest.mark.parametrize(
    "write", [str, repr, json.dumps, quote_plus, str.upper, lambda s: repr(json.dumps(s).encode())]
)
def test_an_echo_is_found_however_it_is_escaped(write):
    password = 'é "hunter2"\\/\n'
    shown = Redaction(secrets(secret="password"), {"password": password}).text(f"got {write(password)} back")
    assert "hunter2" not in shown.lower()
    assert shown.startswith("got ") and shown.endswith(" back")


@pytest.mark.parametrize(
    ("password", "text", "shown"),
    [
        ("4242424242424242", "card 4242 4242-4242 4242.", "card [redacted]."),
        ("123", "code 123 for order 91234", "code [redacted] for order 91234"),
        ("correct horse battery", "used correct ho…", "used [redacted]…"),
        ("", "nothing to hide", "nothing to hide"),
        ([f"key-{n}" for n in range(300)], "too many to seek", "[redacted]"),
    ],
)
def test_echoes(password, text, shown):
    assert Redaction(secrets(secret="password"), {"password": password}).text(text) == shown


def test_a_call_with_too_much_to_search_is_hidden_whole():
    sent = {"password": [f"key-{n}" for n in range(100)], "note": ["harmless"] * 1000}
    assert set(Redaction(secrets(secret="password"), sent).arguments["note"]) == {REDACTED}


def test_operators_actions_read_as_sentences():
    resolved = entry("resolve", "ann", "acme", "1", "pay", attempt=1, applied=False, note="not in the bank")
    assert describe(resolved) == "ann resolved attempt 1 as not applied: not in the bank"
    assert describe(entry("replay", "ann", "acme", "1", "pay", letter="3f9c")) == "ann asked to replay dead letter 3f9c"
