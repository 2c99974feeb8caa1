"""Schemas that a provider would reject fail at registration; the rest have a strict form that workers accept."""

import json
import os
from datetime import date
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from tests.tools.test_bfcl import rows, standard
from toolfleet import Toolbox, testing
from toolfleet_contracts.strict import NotStrict, strict_schema

TEXT = {"type": "string"}


def having(**properties):
    return {"type": "object", "properties": properties}


def nested(levels):
    return having(a=nested(levels - 1)) if levels else TEXT


def add(tools, schema, **options):
    tools.add("t", lambda ctx, arguments: arguments, schema, effect="read", **options)
    return tools.registry.candidates("t")[0]


def assert_strict(node):
    assert not node.keys() & {"oneOf", "allOf", "default", "prefixItems", "discriminator"}
    assert list(node) == ["$ref"] or ("$ref" not in node and node.keys() & {"type", "anyOf"})
    if "properties" in node:
        assert (node["required"], node["additionalProperties"]) == (list(node["properties"]), False)
    inner = [*node.get("properties", {}).values(), *node.get("$defs", {}).values(), *node.get("anyOf", ())]
    for child in inner + ([node["items"]] if "items" in node else []):
        assert_strict(child)


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    pups: list["Dog"] = []


async def test_what_a_strict_model_sends_reaches_the_handler_with_its_defaults():
    tools = Toolbox()

    @tools.tool(effect="read")
    def visit(
        pet: Annotated[Cat | Dog, Field(discriminator="kind")],
        friend: Cat | None = None,
        size: Literal["s", "m"] = "m",
        on: date | None = None,
        at: tuple[float, float] = (0, 0),
    ):
        return [pet, friend, size, on, at]

    strict = strict_schema(tools.registry.candidates("visit")[0].input_schema)
    assert_strict(strict)
    cat = {"kind": "cat", "lives": None}
    sent = {"pet": cat, "friend": cat, "size": None, "on": None, "at": None}
    jsonschema.validate(sent, strict)
    assert strict["properties"]["size"]["description"] == '(default: "m")'
    whole = {"kind": "cat", "lives": 9}
    assert (await testing.run(tools, "visit", sent)).content == [whole, whole, "m", None, [0, 0]]


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (having(a={"type": "object"}), "/properties/a is an object with free-form keys"),
        (having(a=TEXT) | {"additionalProperties": TEXT}, "/ is an object with free-form keys"),
        (having(a={"type": "array"}), "/properties/a/items takes any value"),
        (having(a={"allOf": [TEXT, TEXT]}), "/properties/a uses allOf"),
        (having(a={"not": TEXT}), "/properties/a uses not"),
        (having(a=TEXT) | {"if": {}, "then": {}}, "/ uses if"),
        ({"anyOf": [having(a=TEXT), having(b=TEXT)]}, "/ is a choice"),
        (having(a=TEXT) | {"required": ["b"]}, "/ requires 'b'"),
        (having(a={"$ref": "#/definitions/x"}) | {"definitions": {"x": {}}}, "/definitions/x takes any value"),
        (having(a={"enum": list(range(1001))}), "1001 enum values"),
        (having(**{f"p{n}": TEXT for n in range(5001)}), "5001 properties"),
        (nested(11), "more than 10 deep"),
    ],
)
def test_a_refusal_names_the_place_and_the_way_out(schema, why):
    tools = Toolbox()
    with pytest.raises(ValueError, match=f"tool 't'.*{why}.*strict=False"):
        add(tools, schema)
    assert tools.names() == []
    assert not add(tools, schema, strict=False).strict
    assert not add(Toolbox(providers=()), schema).strict


@pytest.mark.parametrize("schema", [having(), nested(10), having(a={"$ref": "#"}), having(a={"allOf": [TEXT]})])
def test_these_are_strict(schema):
    before = json.dumps(schema)
    assert add(Toolbox(), schema).strict
    assert_strict(strict_schema(schema))
    assert json.dumps(schema) == before


def test_a_bare_object_is_not_strict_and_a_dict_parameter_is_refused():
    assert not add(Toolbox(), {"type": "object"}).strict
    with pytest.raises(ValueError, match="free-form"):
        add(Toolbox(), {"type": "object"}, strict=True)

    def save(fields: dict[str, Any]): ...

    with pytest.raises(ValueError, match="/properties/fields is an object"):
        Toolbox().tool(effect="write")(save)


def test_other_providers_are_asked_when_configured_and_of_included_tools_too():
    with pytest.raises(ValueError, match="Anthropic refuses anyOf"):
        add(Toolbox(providers=["anthropic"]), {"anyOf": [having(a=TEXT)]}, strict=False)
    add(other := Toolbox(), having())
    with pytest.raises(ValueError, match="Bedrock refuses an empty description"):
        Toolbox(providers=["bedrock"]).include(other)
    with pytest.raises(ValueError, match="use a list of openai"):
        Toolbox(providers="openai")


@pytest.mark.skipif(not os.environ.get("TOOLFLEET_CORPUS"), reason="TOOLFLEET_CORPUS is not set")
def test_only_the_bfcl_schemas_that_say_too_little_are_refused():
    strict, refused = 0, []
    for row in rows("bfcl-live-simple.jsonl"):
        try:
            made = strict_schema(standard(row["function"][0]["parameters"]))
        except NotStrict as error:
            refused += [error.reasons]
        else:
            jsonschema.Draft202012Validator.check_schema(made)
            assert_strict(made)
            strict += 1
    print(strict, refused)
    assert all("any value" in reason or "free-form" in reason for reasons in refused for reason in reasons)
    assert strict >= 245
