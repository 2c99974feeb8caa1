"""What an approver is told that a tool will get, and a schema as a table."""

import uuid
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, JsonValue, SecretStr

from toolfleet import Toolbox
from toolfleet.tools.define.outline import outline
from toolfleet.tools.define.parameters import from_descriptor, parameters_of


class Item(BaseModel):
    sku: str
    count: int = Field(1, ge=1, description="How many.")


class Options(BaseModel):
    force: bool = Field(True, alias="skipChecks", description="Skip the checks.")
    day: date = date(2030, 1, 31)


class Card(BaseModel):
    kind: Literal["card"]
    save: bool = True


class Wire(BaseModel):
    kind: Literal["wire"]
    express: bool = False


class Tree(BaseModel):
    name: str = "leaf"
    children: list["Tree"] = []


@dataclass
class Window:
    days: int = 30


def tool_of(function, schema=None, **options):
    tools = Toolbox(providers=())
    if schema:
        tools.add("tool", function, schema, effect="irreversible", description="A tool.", **options)
    else:
        tools.tool(effect="irreversible", description="A tool.", **options)(function)
    return tools.registry.tools()[0]


def listed(tool, **sent):
    checked = tool.validate(sent)
    assert not checked.issues
    return parameters_of(tool.input_schema, checked.value, tool.secrets, checked.bound)


def brief(parameters):
    return {one["name"]: (one["value"], one["source"]) for one in parameters}


def close_account(account: str, erase_backups: bool = True):
    """Close it.

    Args:
        erase_backups: Nothing can be restored afterwards.
    """


@pytest.mark.parametrize("sent", [{}, {"erase_backups": None}])
def test_a_default_is_marked_and_described(sent):
    account, erase = listed(tool_of(close_account), account="a", **sent)
    assert (account["value"], account["source"]) == ("a", "sent")
    assert (erase["value"], erase["source"]) == (True, "default")
    assert erase["description"] == "Nothing can be restored afterwards."


def test_a_repaired_value_is_shown_as_the_tool_gets_it():
    assert brief(listed(tool_of(close_account), account="a", erase_backups="false"))["erase_backups"] == (False, "sent")


def test_defaults_at_any_depth():
    def order(items: list[Item], by: Card | Wire, window: Window, options: Options = Options()): ...  # noqa: B008

    found = listed(tool_of(order), items=[{"sku": "a", "count": 2}, {"sku": "b"}], by={"kind": "wire"}, window={})
    assert brief(found) == {
        "items": ([{"sku": "a", "count": 2}, {"sku": "b", "count": 1}], "sent"),
        "by.kind": ("wire", "sent"),
        "by.express": (False, "default"),
        "window.days": (30, "default"),
        "options.skipChecks": (True, "default"),
        "options.day": ("2030-01-31", "default"),
    }
    assert found[0]["inside"] == {"/1/count": "default"} and found[4]["description"] == "Skip the checks."


def test_what_the_tools_own_code_makes():
    def pay(
        euros: Annotated[int, AfterValidator(lambda euros: euros * 100)],
        to: Annotated[list[str], AfterValidator(lambda to: [*to, "audit"])],
        fee: Decimal,
        key: str = Field(default_factory=lambda: uuid.uuid4().hex),
        limit: float = float("inf"),
    ): ...

    found = brief(listed(tool_of(pay), euros=12, to=["a"], fee="1.50"))
    assert len(found["key"][0]) == 32 and found.pop("key")[1] == "computed" and found.pop("limit")[0] == "inf"
    assert found == {"euros": (1200, "converted"), "to": (["a", "audit"], "converted"), "fee": ("1.50", "sent")}


def test_secrets_stay_hidden_whether_sent_default_or_computed():
    def log_in(
        password: str,
        note: str,
        key: str = "key-canary",
        pin: SecretStr = SecretStr("pin-canary"),  # noqa: B008
        header: str = Field(default_factory=lambda: "made-canary"),
        region: str = "eu",
    ): ...

    tool = tool_of(log_in, secret=["password", "key"])
    found = listed(tool, password="sent-canary", note="it is sent-canary")
    assert "canary" not in str(found) and brief(found)["region"] == ("eu", "default")
    assert brief(found)["key"] == brief(found)["pin"] == ("[redacted]", "default")
    assert "canary" not in str(from_descriptor(tool.input_schema, {"password": "[redacted]"}, has_secrets=True))


def test_a_raw_schema_gives_its_defaults_and_what_is_left_out():
    mode = {"allOf": [{"$ref": "#/$defs/mode"}], "description": "How."}
    schema = {"type": "object", "properties": {"mode": mode, "cc": {"type": "string"}, "any": True}}
    tool = tool_of(
        lambda ctx, arguments: None, schema | {"$defs": {"mode": {"enum": ["all", "one"], "default": "all"}}}
    )
    assert brief(listed(tool, **{"any": {"a": [1]}, "mode.x": 1})) == {
        "mode": ("all", "default"),
        "cc": (None, "absent"),
        "any": ({"a": [1]}, "sent"),
        '"mode.x"': (1, "sent"),
    }


def test_a_schema_reads_as_a_table():
    def order(
        items: list[Item], tree: Tree, day: date | None = None, mode: Literal["a", "b"] = "a", x: JsonValue = 1
    ): ...

    rows = outline(tool_of(order, strict=False).input_schema)
    assert [row[:4] for row in rows] == [
        ("items", "list of object", True, None),
        ("items[].sku", "string", True, None),
        ("items[].count", "integer", False, "1"),
        ("tree", "object", True, None),
        ("tree.name", "string", False, '"leaf"'),
        ("tree.children", "list of object", False, "[]"),
        ("day", "string (date) or null", False, "null"),
        ("mode", '"a" or "b"', False, '"a"'),
        ("x", "any", False, "1"),
    ]
    assert rows[2][4:] == ("How many.", ["at least 1"])
