import copy
import enum
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from structlog.testing import capture_logs

from toolfleet.tools import Toolbox


class Seat(enum.Enum):
    AISLE = "aisle"


class Person(BaseModel):
    name: str
    age: int = 30


@dataclass
class Point:
    x: int


class Card(BaseModel):
    kind: Literal["card"]
    number: str


class Cash(BaseModel):
    kind: Literal["cash"]
    amount: int


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")
    day: date


class Tree(BaseModel):
    children: list["Tree"] = []


def typed(kind):
    def handler(x: kind, other: int = 0): ...

    tools = Toolbox(providers=())
    tools.tool(effect="read")(handler)
    return tools.registry.candidates("handler")[0]


def raw(schema):
    tools = Toolbox(providers=())
    tools.add("raw", lambda ctx, arguments: None, schema, effect="read")
    return tools.registry.candidates("raw")[0]


def said(tool, value):
    before = copy.deepcopy(value)
    issues = tool.validate(value).issues
    assert value == before
    return sorted(map(str, issues))


@pytest.mark.parametrize(
    ("kind", "sent", "bound"),
    [
        (int, 12345678901234567891, 12345678901234567891),
        (int, 5.0, 5),
        (float, 5, 5.0),
        (float, 2**70, float(2**70)),
        (int | float, 12345678901234567891, 12345678901234567891),
        (Decimal, 19.99, Decimal("19.99")),
        (Decimal, 12345678901234567891, Decimal("12345678901234567891")),
        (date, "2026-01-02", date(2026, 1, 2)),
        (datetime, "2026-01-02T03:04:05", datetime(2026, 1, 2, 3, 4, 5)),
        (UUID, "0" * 32, UUID(int=0)),
        (Seat, "aisle", Seat.AISLE),
        (tuple[int, str], [1, "a"], (1, "a")),
        (str | list[str], '["a"]', '["a"]'),
        (int | None, None, None),
        (Point, {"x": 1}, Point(1)),
        (Strict, {"day": "2026-01-02", "more": 1}, Strict(day=date(2026, 1, 2), more=1)),
    ],
)
def test_binds_without_changing_the_value(kind, sent, bound):
    checked = typed(kind).validate({"x": sent})
    assert (checked.issues, checked.repairs) == ([], [])
    assert checked.bound == {"x": bound, "other": 0}
    assert type(checked.bound["x"]) is type(bound)


ROUNDED = "has too many digits for a floating-point number, and would be rounded"


@pytest.mark.parametrize(
    ("kind", "sent", "issue"),
    [
        (int, True, "/x: must be an integer, not a boolean"),
        (int, "5.5", "/x: must be an integer, not a string"),
        (int, 5.5, "/x: must be an integer, not a fraction"),
        (int, None, "/x: must be an integer, not null"),
        (bool, 1, "/x: must be a boolean, not an integer"),
        (str | None, 5, "/x: must be a string or null, not an integer"),
        (Literal[1, 2], True, "/x: must be one of 1, 2"),
        (date, 2026, "/x: must be a string, not an integer"),
        (date, "0", "/x: must be a date such as 2030-01-31"),
        (date, "2026-02-30", "/x: must be a date such as 2030-01-31"),
        (datetime | None, "2026", "/x: must be a date and time such as 2030-01-31T12:00:00Z"),
        (UUID, "secret", "/x: must be a UUID"),
        (float, 12345678901234567891, f"/x: {ROUNDED}"),
        (list[float], [1, 2**53 + 1], f"/x/1: {ROUNDED}"),
        (set[int], [1, 1], "/x: must not repeat an item"),
        (Annotated[int, Field(ge=1)], 0, "/x: must be at least 1"),
        (Annotated[str, Field(pattern=r"^\d$")], "a", r"/x: must match the pattern ^\d$"),
        (Person | None, {"name": "a", "a/b": 1}, "/x/a~1b: is not a known property"),
        (list[Point], [{"x": 1, "y": None}], "/x/0/y: is not a known property"),
        (dict[str, int], {"007": None}, "/x/007: must be an integer, not null"),
        (list[int], [None], "/x/0: must be an integer, not null"),
        (list[int], "[1, 2", "/x: must be an array, not a string"),
        (Card | Cash, {"kind": "cash"}, "/x/amount: is required"),
        (
            Annotated[Card | Cash, Field(discriminator="kind")],
            {"kind": "secret"},
            '/x/kind: must be one of "card", "cash"',
        ),
    ],
)
def test_refuses_in_plain_words(kind, sent, issue):
    assert said(typed(kind), {"x": sent}) == [issue]


def test_floats_never_become_infinite_or_nan():
    assert said(typed(float), {"x": 10**400})
    assert said(typed(float), {"x": "NaN"})
    assert said(typed(Decimal), {"x": "NaN"})


def test_typed_and_raw_tools_use_the_same_words():
    tool = typed(Person)
    value = {"x": {"age": "one"}, "other": [], "tenant": "b"}
    assert said(tool, value) == [
        "/other: must be an integer, not an array",
        "/tenant: is not a known argument",
        "/x/age: must be an integer, not a string",
        "/x/name: is required",
    ]
    assert said(raw(tool.input_schema), value) == said(tool, value)


@pytest.mark.parametrize("make", [lambda tool: tool, lambda tool: raw(tool.input_schema)])
def test_unwraps_strings_and_drops_nulls_on_a_copy(make):
    tool = make(typed(list[Person] | None))
    value = {"x": '["{\\"name\\": \\"a\\", \\"age\\": null}"]', "other": None}
    assert said(tool, value) == []
    checked = tool.validate(value)
    assert checked.value == {"x": [{"name": "a"}]}
    assert sorted(repair.split(":")[0] for repair in checked.repairs) == ["/other", "/x", "/x/0", "/x/0/age"]


def test_unwrapping_keeps_to_the_depth_limit():
    assert typed(list).validate({"x": "[" * 63 + "]" * 63}).issues == []
    assert said(typed(list), {"x": "[" * 64 + "]" * 64}) == ["/x: must be an array, not a string"]


def test_a_handler_cannot_change_what_policy_and_audit_see():
    value = {"x": [1]}
    raw({}).validate(value).bound["x"].append(2)
    typed(list).validate(value).bound["x"].append(2)
    assert value == {"x": [1]}


def test_own_validators_report_beside_the_schema_without_quoting():
    tool = typed(Annotated[str, AfterValidator(int)])
    assert said(tool, {"x": "hunter2", "other": "one"}) == [
        "/other: must be an integer, not a string",
        "/x: invalid literal for int() with base 10: '…'",
    ]
    assert "hunter2" not in said(tool, {"x": "hunter2" * 100})[0]


def test_a_rule_over_a_whole_model():
    class Span(BaseModel):
        start: int
        end: int

        @model_validator(mode="after")
        def ordered(self):
            if self.end < self.start:
                raise ValueError("end must not be before start")
            return self

    assert said(raw(Span), {"start": 2, "end": 1}) == ["/: end must not be before start"]


@pytest.mark.parametrize("error", [KeyError("hunter2"), SystemExit("hunter2")])
def test_a_crashing_validator_is_logged_and_not_quoted(error):
    def crash(_):
        raise error

    with capture_logs() as logs:
        assert said(typed(Annotated[str, AfterValidator(crash)]), {"x": "a"}) == ["/: could not be validated"]
    assert type(error).__name__ in logs[0]["exception"]


def test_issues_are_bounded():
    issues = typed(list[int]).validate({"x": ["a"] * 20_000}).issues
    assert len(issues) == 50
    assert "more problems" in issues[-1].message
    issues = typed(Literal[tuple(range(1000))]).validate({"x": -1, "k" * 9999: 1}).issues
    assert [len(str(issue)) < 610 for issue in issues] == [True, True]


def test_a_recursive_model_is_an_object_at_its_root():
    tool = raw(Tree)
    assert tool.input_schema["type"] == "object"
    assert said(tool, {"children": [{"children": [{"leaf": 1}]}]}) == [
        "/children/0/children/0/leaf: is not a known property"
    ]


@pytest.mark.parametrize(
    ("schema", "sent", "issue"),
    [
        ({"const": None}, 1, "/x: must be null"),
        (False, 1, "/x: is not allowed"),
        ({"exclusiveMaximum": 1.5}, 2, "/x: must be less than 1.5"),
        ({"multipleOf": 0.5}, 0.7, "/x: must be a multiple of 0.5"),
        ({"maxLength": 1}, "ab", "/x: must have a length of at most 1"),
        ({"minItems": 1}, [], "/x: must have 1 or more items"),
        ({"not": {"type": "string"}}, "a", '/x: must not match the schema {"type":"string"}'),
        ({"oneOf": [{}, {"type": "string"}]}, "a", "/x: matches more than one alternative, and must match exactly one"),
        ({"propertyNames": {"pattern": "^a"}}, {"b": 1}, "/x/b: has a name that must match the pattern ^a"),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1}, "/x/b: is required"),
        ({"unevaluatedProperties": False}, {"a": 1}, "/x/a: is not a known property"),
        ({"additionalProperties": {"type": "string"}}, {"": 1}, "/x/: must be a string, not an integer"),
    ],
)
def test_raw_schema_rules(schema, sent, issue):
    assert said(raw({"properties": {"x": schema}}), {"x": sent}) == [issue]


def test_a_raw_schema_chooses_its_draft_and_formats_are_notes():
    properties = {"x": {"items": [{"type": "string"}]}, "y": {"format": "email"}}
    tool = raw({"$schema": "http://json-schema.org/draft-07/schema#", "properties": properties})
    assert said(tool, {"x": [1], "y": "no"}) == ["/x/0: must be a string, not an integer"]


def test_a_union_does_not_fall_back_on_a_model_that_would_drop_properties():
    class Booked(Person):
        day: date

    assert said(typed(Person | Booked), {"x": {"name": "a", "day": "2026-02-30"}}) == [
        "/x/day: must be a date such as 2030-01-31"
    ]


def test_a_closed_raw_schema_without_properties_names_each_unknown_argument():
    assert said(raw({"additionalProperties": False}), {"a": None}) == ["/a: is not a known argument"]
