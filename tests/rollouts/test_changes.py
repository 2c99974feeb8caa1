"""Which changes to a tool break its callers."""

from typing import Literal

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, create_model

from toolfleet import Toolbox
from toolfleet.tools.arguments.narrowing import narrowings
from toolfleet.tools.changes import for_callers
from toolfleet.tools.define.describing import describe


class Tree(BaseModel):
    size: int
    children: list["Tree"] = []


class Shrub(BaseModel):
    size: Literal[1, 2]
    children: list["Shrub"] = []


def app(fields, returns=None, **options):
    tools, result = Toolbox(providers=()), returns and create_model("Result", **returns)
    options = {"description": "Does it.", "effect": "read", "output_schema": result} | options
    tools.add("tool", lambda ctx, arguments: None, create_model("Arguments", **fields), **options)
    return tools


def compare(old, new):
    return for_callers(map(describe, old.registry.tools()), new)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ({"a": int}, {"a": int, "b": (str, "")}, None),
        ({"a": int}, {"a": (float | None, None)}, None),
        ({"a": Literal["x", "y"]}, {"a": str}, None),
        ({"a": Shrub}, {"a": Tree}, None),
        ({"a": int}, {"a": int, "b": str}, "/b no longer allows leaving it out"),
        ({"a": int, "b": (str, "")}, {"a": int}, "/b no longer allows any value"),
        ({"a": float}, {"a": int}, "/a no longer allows the type number"),
        ({"a": list[int | None]}, {"a": list[int]}, "/a/* no longer allows the value null"),
        ({"a": Literal["x", "y", "z"]}, {"a": Literal["x", "y"]}, '/a no longer allows the value "z"'),
        ({"a": Tree}, {"a": Shrub}, "/a/size no longer allows values outside `enum` [1, 2]"),
    ],
)
def test_a_change_of_arguments(old, new, error):
    assert compare(app(old), app(new)).errors[:1] == ([f"tool: the argument {error}"] if error else [])


def test_a_result_may_gain_properties_and_not_lose_them():
    small, large = app({}, {"a": int}), app({}, {"a": int, "b": str})
    assert compare(small, large).errors == []
    assert compare(large, small).errors == ["tool: the result's /b now allows leaving it out"]


def test_a_change_of_effect():
    read, write, upsert = app({}), app({}, effect="write"), app({}, effect="write", idempotent=True)
    assert "without allow_writes" in compare(read, write).errors[0]
    assert compare(write, upsert).errors == [] and "may run again" in compare(write, upsert).warnings[0]
    assert compare(read, Toolbox()).errors == ["tool is served by the fleet, and is missing here"]


SCALARS = [None, True, 0, 1, 2, 1.5, "", "a", "bb"]
VALUES = [*SCALARS, [], {}, *([one] for one in SCALARS), *({name: one} for name in "ab" for one in SCALARS)]
RULES = {
    "type": st.sampled_from(["null", "integer", "number", "string", "array", "object", ["string", "null"]]),
    "enum": st.lists(st.sampled_from(SCALARS), min_size=1, max_size=3),
    "pattern": st.sampled_from(["a", "b"]),
    "required": st.just(["a"]),
} | dict.fromkeys(["minimum", "exclusiveMinimum", "maximum", "minLength", "maxItems"], st.integers(0, 2))


def some(rules):
    chosen = st.lists(st.sampled_from(sorted(rules)), max_size=3)
    return chosen.flatmap(lambda names: st.fixed_dictionaries({name: rules[name] for name in names}))


LEAVES = some(RULES)
NESTED = {"items": LEAVES, "not": LEAVES, "anyOf": st.lists(LEAVES, min_size=1, max_size=2)}
SCHEMAS = st.builds(
    lambda schema, a, rest: schema | {"properties": {"a": a}, "additionalProperties": rest},
    some(RULES | NESTED),
    LEAVES,
    st.booleans() | LEAVES,
)


@settings(max_examples=150, deadline=None)
@given(SCHEMAS, some(RULES | NESTED))
def test_no_value_is_lost_unreported(old, change):
    was, now = (jsonschema_rs.validator_for(schema).is_valid for schema in (old, old | change))
    assert narrowings(old, old | change) or all(now(value) for value in VALUES if was(value))
