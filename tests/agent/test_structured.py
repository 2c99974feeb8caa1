import subprocess
import sys
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from tests.agent.playback import Turn, both, check_request
from toolfleet import ToolError
from toolfleet.agent import ModelError, StructuredOutputError, structured_output
from toolfleet_contracts import Issue


class Refund(BaseModel):
    cents: int = Field(gt=0)
    on: date


GOOD = '{"cents": 500, "on": "2030-01-31"}'
REFUND = Refund(cents=500, on=date(2030, 1, 31))


def scripted(*outputs):
    async def model(messages):
        model.asked.append(messages)
        return outputs[len(model.asked) - 1]

    model.asked = []
    return model


@pytest.mark.parametrize(
    ("schema", "output", "value"),
    [
        (Refund, GOOD, REFUND),
        (Refund, f"Sure:\r\n```json\r\n{GOOD}\r\n```\r\nAnything else?", REFUND),
        (Refund, f"It is {GOOD}, I think.", REFUND),
        (list[Refund], f"Here: [{GOOD}]", [REFUND]),
        (Literal["yes", "no"], '"no"', "no"),
        (int, "```\n12\n```", 12),
        (int | None, "null", None),
        ({"type": "boolean"}, "false", False),
        ({"type": "array"}, "[]", []),
        ({"type": "string"}, '"{\\"a\\": 1}"', '{"a": 1}'),
        ({}, "123456789012345678901234567890", 123456789012345678901234567890),
    ],
)
async def test_any_root_is_read(schema, output, value):
    result = await structured_output(scripted(output), "?", schema)
    assert result.value == value and type(result.value) is type(value)
    assert [(attempt.output, attempt.issues) for attempt in result.attempts] == [(output, [])]


@pytest.mark.parametrize(
    ("schema", "output"),
    [
        (Refund, ""),
        (Refund, GOOD[:-1]),
        (Refund, f"{GOOD} or {GOOD}"),
        (Refund, GOOD.replace('"', "'")),
        (Refund, GOOD.replace("500", '"5,00"')),
        (Refund, GOOD.replace("{", '{"more": 1, ')),
        (Refund, "null"),
        (Refund, f"[{GOOD}]"),
        (Refund, f"[{GOOD}, {GOOD[:9]}"),
        (int, "About 12."),
        (int, "true"),
        (float, "NaN"),
        (str, "yes"),
        ({}, "[" * 5000),
    ],
)
async def test_nothing_is_guessed(schema, output):
    with pytest.raises(StructuredOutputError, match="no valid output in 2 attempts: /") as caught:
        await structured_output(scripted(output, output), "?", schema)
    assert [attempt.output for attempt in caught.value.attempts] == [output] * 2 and caught.value.issues


@both
async def test_the_model_is_shown_its_output_and_every_error(model, playback):
    playback.play('{"cents": 0}', "", GOOD)
    prompt = [{"role": "system", "content": "Be exact."}, {"role": "user", "content": "Refund"}]
    result = await structured_output(model, prompt, Refund, max_attempts=3)
    assert result.value == REFUND and [len(attempt.issues) for attempt in result.attempts] == [2, 1, 0]
    system, asked, output, errors = playback.texts(1)
    assert system.startswith("Be exact.") and '"exclusiveMinimum": 0' in system and len(prompt) == 2
    assert (asked, output) == ("Refund", '{"cents": 0}')
    assert "/cents: must be greater than 0" in errors and "/on: is required" in errors


@both
async def test_a_cut_off_output_or_a_refusal_is_no_value(model, playback):
    playback.play(Turn("12", stop="length"), Turn("0", stop="refusal"))
    with pytest.raises(StructuredOutputError, match="was a refusal") as caught:
        await structured_output(model, "?", int)
    assert "cut off" in caught.value.attempts[0].issues[0].message


def refuse(error):
    raise error


async def later(objection):
    return objection


@pytest.mark.parametrize(
    ("object_", "shown"),
    [
        (lambda: "too much", "- /: too much"),
        (lambda: later(["a", Issue(path="/b", message="c")]), "- /: a\n- /b: c"),
        (lambda: refuse(ValueError("too much")), "- /: too much"),
        (lambda: refuse(ToolError("too much", path="/cents")), "- /cents: too much"),
    ],
)
async def test_the_check_sees_only_valid_values(object_, shown):
    model, seen = scripted('"x"', "9", "1"), []

    def check(value):
        seen.append(value)
        return object_() if value > 5 else None

    assert (await structured_output(model, "?", int, check=check, max_attempts=3)).value == 1
    assert seen == [9, 1] and shown in model.asked[2][-1]["content"]


async def test_the_callers_mistakes_are_not_blamed_on_the_model():
    with pytest.raises(TypeError, match="not a bool"):
        await structured_output(scripted("1"), "?", int, check=lambda value: value > 5)
    with pytest.raises(KeyError):
        await structured_output(scripted("1"), "?", int, check=lambda value: {}[value])
    with pytest.raises(TypeError, match="must return text"):
        await structured_output(scripted(None), "?", int)
    with pytest.raises(ValueError, match="the schema is invalid"):
        await structured_output(scripted(), "?", {"type": "text"})
    with pytest.raises(ValueError, match="max_attempts"):
        await structured_output(scripted(), "?", int, max_attempts=0)


@both
@pytest.mark.parametrize(
    ("turn", "words"),
    [
        (Turn(status=401), r"401.*\(check \w+_API_KEY\)"),
        (Turn(body=b"<html>Welcome</html>"), "check the base URL"),
        (Turn(body=b'{"choices": []}'), "check the base URL"),
    ],
)
async def test_a_models_failure_is_one_line(model, playback, turn, words):
    playback.play(turn)
    with pytest.raises(ModelError, match=words) as caught:
        await structured_output(model, "?", int)
    assert "\n" not in str(caught.value)


@both
async def test_a_model_is_a_function_and_passes_its_options_on(playback):
    playback.play("Hello.")
    async with playback.model(metadata={"user_id": "ana"}) as model:
        assert await model([{"role": "user", "content": "Hi"}]) == "Hello."
    assert playback.requests[0]["metadata"] == {"user_id": "ana"}


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("fault", [{"role": "robot"}, {"colour": "red"}, {"content": [{"type": "text", "text": 7}]}])
def test_the_playback_server_refuses_bad_requests(provider, fault):
    def body(**change):
        return {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "Hi"} | change]}

    check_request(provider, body())
    with pytest.raises((AssertionError, ValueError)):
        check_request(provider, body(**fault))


def test_the_package_imports_without_the_sdks_and_names_the_extras():
    code = """
import sys
sys.modules["openai"] = sys.modules["anthropic"] = None
from toolfleet import SetupError, agent
for kind in agent.OpenAIModel, agent.AnthropicModel:
    try:
        kind("m")
    except SetupError as error:
        print(error)
"""
    first, second = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert "toolfleet[openai]" in first and "toolfleet[anthropic]" in second
