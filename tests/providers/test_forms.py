"""Schemas that would make a provider refuse the whole request."""

import warnings

import pytest

from tests.providers.samples import tool
from toolfleet import Toolbox
from toolfleet.tools.review import doubts
from toolfleet_contracts.providers import definitions

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def for_openai(rule, strict=False):
    schema = {"type": "object", "properties": {"pattern": rule}, "required": ["pattern"]}
    [chat], [responses] = (
        definitions(api, [tool("t", schema, strict=strict)]) for api in ("openai", "openai-responses")
    )
    assert chat["function"]["parameters"] == responses["parameters"]
    return responses["parameters"]["properties"]["pattern"]


@pytest.mark.parametrize("strict", [False, True])
def test_openai_reads_a_lookaround_in_the_description(strict):
    for pattern in (r"^(?!\.)\w+$", r"(?<=a)b", r"(a)\1"):
        rule = {"type": "array", "items": TEXT | {"pattern": pattern}}
        assert for_openai(rule, strict)["items"] == TEXT | {"description": f"Must match the pattern {pattern}"}
    for pattern in (r"^(?:a|b)$", r"\(?=", r"[(?=]", r"(?<name>a)\\1"):
        assert for_openai(TEXT | {"pattern": pattern}, strict) == TEXT | {"pattern": pattern}


@pytest.mark.parametrize(
    ("rule", "items", "most"),
    [
        ({"prefixItems": [TEXT, NUMBER], "maxItems": 2}, {"anyOf": [TEXT, NUMBER]}, 2),
        ({"prefixItems": [NUMBER, NUMBER], "items": False}, NUMBER, 2),
        ({"items": [TEXT], "additionalItems": NUMBER}, {"anyOf": [TEXT, NUMBER]}, None),
        ({"prefixItems": [TEXT]}, {}, None),
        ({}, {}, None),
    ],
)
def test_openai_gets_one_schema_for_the_items_of_every_array(rule, items, most):
    form = for_openai({"type": "array"} | rule)
    assert (form["items"], form.get("maxItems"), "prefixItems" in form) == (items, most, False)
    assert ("in order" in form.get("description", "")) == bool(rule)


def test_anthropic_reads_of_odd_names_in_the_description():
    properties = {"$filter": TEXT, "page[size]": NUMBER, "x" * 65: TEXT, "a.b-c": TEXT}
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["$filter", "a.b-c"],
        "additionalProperties": False,
    }
    [anthropic], [bedrock] = (definitions(api, [tool("t", schema)]) for api in ("anthropic", "bedrock"))
    form = anthropic["input_schema"]
    assert form == bedrock["toolSpec"]["inputSchema"]["json"]
    assert (list(form["properties"]), form["required"], "additionalProperties" in form) == (["a.b-c"], ["a.b-c"], False)
    assert (
        '"page[size]": {"type": "number"}' in form["description"] and '"required": ["$filter"]' in form["description"]
    )

    tools = Toolbox()
    tools.add("t", lambda ctx, arguments: 1, schema, effect="read", description="Does it.")
    assert any("Anthropic refuses: '$filter'" in doubt for doubt in doubts(tools))


@pytest.mark.parametrize("provider", ["openai", "openai-responses"])
def test_too_many_tools_are_all_offered_with_a_warning(provider):
    tools = [tool(f"t{number}", {"type": "object"}) for number in range(129)]
    with warnings.catch_warnings(action="error"):
        definitions(provider, tools[:128])
    with pytest.warns(UserWarning, match="129 tools.*more than 128"):
        assert len(definitions(provider, tools)) == 129
