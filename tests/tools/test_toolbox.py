import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from toolfleet.tools import Toolbox, ToolContext
from toolfleet.tools.errors import DefinitionError


class Order(BaseModel):
    """Place an order."""

    item: str


def fine(a: int): ...
def unannotated(a): ...
def variadic(**a: int): ...
def positional(a: int, /): ...
def unresolved(a: "Missing"): ...  # noqa: F821
def not_json(a: threading.Thread): ...
def generator():
    yield


def test_schema_comes_from_the_signature_and_docstring():
    tools = Toolbox()

    def send(
        ctx: "ToolContext",
        schema: str,
        _n: Annotated[int, Field(ge=1)] = 1,
        model_config: str = Field("x", description="Its own."),
    ) -> "Missing":  # noqa: F821
        """Send it.

        At once.

        Args:
            schema: Which one,
                by name.
        """

    assert tools.tool(effect="write")(send) is send
    tool = tools.registry.candidates("send")[0]
    assert tool.description == "Send it.\n\nAt once."
    assert tool.input_schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["schema"],
        "properties": {
            "schema": {"type": "string", "description": "Which one, by name."},
            "_n": {"type": "integer", "minimum": 1, "default": 1},
            "model_config": {"type": "string", "default": "x", "description": "Its own."},
        },
    }
    assert tool.validate({"schema": "s"}).bound == {"schema": "s", "_n": 1, "model_config": "x"}
    assert (tool.timeout, tool.trust, tool.effectful, tool.guarded) == (10, "untrusted", True, True)


def test_a_lone_model_is_the_schema_and_a_name_can_be_replaced():
    tools = Toolbox()
    tools.tool(name="order", effect="read")(fine)

    @tools.tool(effect="write", idempotent=True)
    def order(ctx: ToolContext, order: Order): ...

    assert tools.names() == ["order"]
    tool = tools.registry.candidates("order")[0]
    assert (tool.description, tool.guarded) == ("Place an order.", False)
    assert tool.validate({"item": "tea"}).bound == Order(item="tea")


def test_a_tool_without_arguments_takes_none():
    tools = Toolbox()
    tools.tool(name="ping", effect="read")(lambda: "pong")
    assert tools.registry.candidates("ping")[0].validate({}).issues == []
    assert tools.registry.candidates("ping")[0].validate({"a": 1}).issues[0].path == "/a"


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (fine, {"name": "a.b"}, "letters, digits"),
        (fine, {"name": "a\n"}, "letters, digits"),
        (fine, {"name": ""}, "letters, digits"),
        (fine, {"name": "toolfleet_x"}, "reserved"),
        (fine, {"effect": "delete"}, "use one of read, write"),
        (fine, {"trust": True}, "use one of trusted"),
        (fine, {"timeout": 0}, "above 0"),
        (fine, {"timeout": float("nan")}, "above 0"),
        (fine, {"idempotent": "no"}, "True or False"),
        (fine, {"timout": 1}, "no option 'timout'"),
        (fine, {"check": lambda b: None}, "by name: ctx, a"),
        (unannotated, {}, "no type annotation"),
        (variadic, {}, "variadic"),
        (positional, {}, "positional-only"),
        (unresolved, {}, "Missing"),
        (not_json, {}, "no JSON form"),
        (generator, {}, "generator"),
    ],
)
def test_a_bad_definition_fails_at_once(function, options, words):
    tools = Toolbox()
    with pytest.raises(DefinitionError, match=f"^tool .*{words}"):
        tools.tool(**{"effect": "read", **options})(function)
    assert tools.names() == []


def test_effect_has_no_default():
    with pytest.raises(DefinitionError, match="parentheses"):
        Toolbox().tool(fine)
    with pytest.raises(DefinitionError, match="effect has no default"):
        Toolbox().tool()(fine)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"properties": {"a": {"type": "dict"}}}, "invalid at /properties/a/type"),
        ({"type": "array"}, "always an object"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"enum": {1}}, "not JSON"),
        ("{}", "pass a dict"),
    ],
)
def test_a_bad_schema_fails_at_once(schema, words):
    with pytest.raises(DefinitionError, match=words):
        Toolbox().add("a", lambda ctx, arguments: None, schema, effect="read")


def test_a_schema_cannot_refer_to_a_file(tmp_path):
    (path := tmp_path / "schema.json").write_text("{}")
    with pytest.raises(DefinitionError, match="point inside it"):
        Toolbox().add("a", lambda ctx, arguments: None, {"$ref": path.as_uri()}, effect="read")


async def test_shutdown_hooks_all_run_in_reverse():
    tools, seen = Toolbox(), []
    tools.on_startup(lambda: seen.append("up"))
    tools.on_shutdown(lambda: seen.append("first"))

    @tools.on_shutdown
    async def second():
        seen.append("second")
        raise OSError

    with pytest.raises(OSError):
        async with tools.running():
            seen.append("body")
    assert seen == ["up", "body", "second", "first"]


async def test_a_failed_startup_is_not_hidden_by_its_shutdown():
    tools = Toolbox()
    tools.on_startup(lambda: 1 / 0)
    tools.on_shutdown(lambda: {}["pool"])
    with pytest.raises(ZeroDivisionError) as raised:
        async with tools.running():
            pytest.fail("served without its resources")
    assert "pool" in raised.value.__notes__[0]


def test_the_manuals_examples_run_without_kafka_or_redis_clients():
    manual = (Path(__file__).parents[2] / "docs/tools.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    code += "\nimport sys\nassert len(tools.names()) > 3\nassert not {'aiokafka', 'redis'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
