"""A repair has one meaning, changes no value, and leaves a call's identity alone."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from toolfleet import Toolbox, testing
from toolfleet.agent import structured_output
from toolfleet.tools.arguments.reading import digits_of, read_arguments
from toolfleet.tools.arguments.typed import TypedValidator
from toolfleet.tools.arguments.validation import Validator

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
texts = st.text('ab15{}[]":,` \n\t\\é😀', max_size=8) | st.sampled_from(["5", "true", "null", "[1]", "{}", "```{}```"])
scalars = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | scalars | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=6
)
objects = st.dictionaries(texts, values, max_size=3)
KINDS = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def same(one, other):
    return json.dumps(one) == json.dumps(other)  # == would take True for 1


def with_raw_line_breaks(text):
    return "\\\\".join(part.replace("\\n", "\n").replace("\\t", "\t") for part in text.split("\\\\"))


def holding(rule):
    return Validator({"type": "object", "properties": {"x": rule}})


@seeded
@given(objects)
def test_any_object_survives_wrapping(value):
    for text in (json.dumps(value), with_raw_line_breaks(json.dumps(value, ensure_ascii=False, indent=1))):
        fenced, twice = f"```json\n{text}\n```", json.dumps(text)
        for sent in (text, fenced, twice, f"{{}}{text}", text + text, f"{text} Calling it now.", f"Here: {text}"):
            assert same(read_arguments(sent, 64).value, value), sent


@seeded
@given(objects)
def test_no_proper_prefix_of_an_object_is_accepted(value):
    for text in (json.dumps(value), with_raw_line_breaks(json.dumps(value, ensure_ascii=False))):
        for length in range(1, len(text)):
            for before in ("", "{}", text, "Here: ", "```json\n"):
                assert read_arguments(before + text[:length], 64).value is None, before + text[:length]


@seeded
@given(scalars | st.lists(values) | objects)
def test_any_value_survives_quoting(value):
    checked = holding({"type": KINDS[type(value)]}).validate({"x": json.dumps(value)})
    assert same(checked.bound, {"x": value}) and len(checked.repairs) == 1


@seeded
@given(values, st.lists(st.sampled_from([*KINDS.values(), "null"]), unique=True, min_size=1), st.booleans())
def test_what_the_schema_accepts_is_never_repaired(value, kinds, beside_a_repair):
    kinds = sorted({*kinds, KINDS.get(type(value), "null")})
    for rule in ({"type": kinds}, {"anyOf": [{"type": kind} for kind in kinds]}):
        validator = Validator({"properties": {"x": rule, "y": {"type": "integer"}}})
        checked = validator.validate({"x": value, "y": "1" if beside_a_repair else 1})
        assert same(checked.bound, {"x": value, "y": 1}) and len(checked.repairs) == beside_a_repair


@pytest.mark.parametrize(
    ("rule", "sent", "value"),
    [
        ({"type": "integer"}, "-5", -5),
        ({"type": "integer"}, "12345678901234567891", 12345678901234567891),
        ({"type": ["boolean", "null"]}, "false", False),
        ({"type": "number"}, "2.5e3", 2500.0),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": "array", "items": {"type": "integer"}}, '["1", 2]', [1, 2]),
        ({"type": "array"}, '["a\nb"]', ["a\nb"]),
        *(({"type": "number"}, text, None) for text in ("05", "+5", " 5", "5\n", "1,000", "٥", "NaN", "1e999", "true")),
        ({"type": "number"}, "99999999999999.99", None),
        ({"type": "integer"}, "5.5", None),
        *(({"type": "boolean"}, text, None) for text in ("True", "yes", "1")),
        ({"enum": [1, 2]}, "true", None),
        ({"enum": [1, "auto"]}, "1", None),
        ({"anyOf": [{"type": "integer"}, {"type": "string", "minLength": 3}]}, "5", None),
    ],
)
def test_quotes_come_off_only_where_no_string_is_allowed(rule, sent, value):
    checked = holding(rule).validate({"x": sent})
    assert same(checked.bound, None if value is None else {"x": value})
    assert bool(checked.repairs) == (value is not None)


def test_a_flood_of_quoted_numbers_is_refused():
    validator = holding({"items": {"type": "integer"}})
    assert validator.validate({"x": ["1"] * 4999}).bound == {"x": [1] * 4999}
    assert validator.validate({"x": ["1"] * 5000}).bound is None


class Line(BaseModel):
    kind: Literal["line"]
    price: Annotated[Decimal, Field(gt=0, decimal_places=2)] = Field(alias="unitPrice")
    weight: float = 0


@dataclass
class Fee:
    kind: Literal["fee"]
    price: float


EXACT, ROUNDED = Decimal("99999999999999.99"), 99999999999999.98


@pytest.mark.parametrize(
    ("kind", "sent", "bound"),
    [
        (Decimal, "N", EXACT),
        (Decimal, "1e-400", Decimal("1e-400")),
        (Decimal, "0.1234567890123456789012345678901234", Decimal("0.1234567890123456789012345678901234")),
        (Decimal | int | None, "N", EXACT),
        (float, "N", ROUNDED),
        (tuple[Decimal, float, Decimal], "[N, N, 99999999999999.98]", (EXACT, ROUNDED, Decimal(str(ROUNDED)))),
        (dict[str, list[Decimal]], '{"7": [1.5, N], "": [N]}', {"7": [Decimal("1.5"), EXACT], "": [EXACT]}),
        (list[Decimal], '"[N]"', [EXACT]),
        (
            list[Fee | Line],
            '[{"kind": "line", "unitPrice": N, "weight": N}, {"kind": "fee", "price": N}]',
            [Line(kind="line", unitPrice=EXACT, weight=ROUNDED), Fee("fee", ROUNDED)],
        ),
    ],
)
def test_a_decimal_gets_every_digit(kind, sent, bound):
    class Arguments(BaseModel):
        x: kind

    validator = TypedValidator(Arguments)
    text = '{"x": ' + sent.replace("N", str(EXACT)) + "}"
    for read, record in [
        (read_arguments(f"```json\n{text}\n```", 64), None),
        (read_arguments(json.loads(text), 64), f'{{"context": {{"x": 0.10000000000000000001}}, "arguments": {text}}}'),
    ]:
        checked = validator.validate(read.value, 64, digits_of(read, record and record.encode()))
        assert checked.bound.x == bound
        assert validator.validate(checked.value).bound.x == bound  # as a retry and a subprocess do
        assert read.value == json.loads(text)  # which the call's identity is made from


async def test_a_decimal_is_exact_in_a_call_and_in_structured_output():
    tools = Toolbox()

    @tools.tool(effect="read")
    def total(x: Decimal) -> str:
        return str(x)

    async def model(messages):
        return str(EXACT)

    assert (await testing.run(tools, "total", f'{{"x": {EXACT}}}')).content == str(EXACT)
    assert (await structured_output(model, "?", Decimal)).value == EXACT


@pytest.mark.parametrize("text", ['{}q="x"', "{}\n<q>x</q>", "{} where: id is 10", "q=1\n{}", "{} search(x)"])
def test_an_empty_object_beside_other_arguments_is_refused(text):
    assert read_arguments(text, 64).value is None


def test_an_integer_is_not_taken_from_a_float_that_rounded_it():
    class Arguments(BaseModel):
        id: int
        weight: float = 0

    def issues(text):
        return [issue.path for issue in TypedValidator(Arguments).validate(json.loads(text)).issues]

    assert issues('{"id": 9007199254740993.0}') == issues('{"id": -1.2345678901234567e17}') == ["/id"]
    assert issues('{"id": 9007199254740992, "weight": 9007199254740992.0}') == []
    assert issues('{"id": 9007199254740991.0}') == issues('{"id": 1e16, "weight": 0.12345678901234567}') == []
