"""What we write fits each SDK's own types, and we read each SDK's own objects."""

import base64
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import anthropic.types
import pytest
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator
from openai.types import chat, responses
from pydantic import TypeAdapter, ValidationError

from tests.frameworks.app import PNG
from tests.providers import turns
from tests.providers.samples import CALLS, REPLIES, TOOLS
from tests.support.fleet import ROOT
from toolfleet_contracts.providers import definitions, read_turn, result_messages

ASKED = [("f", {"n": 1}, "a"), ("g", {}, "b")]
TYPES = {
    "openai": (chat.ChatCompletionFunctionToolParam, chat.ChatCompletionMessageParam, chat.ChatCompletion),
    "openai-responses": (
        responses.FunctionToolParam,
        responses.response_input_param.FunctionCallOutput,
        responses.Response,
    ),
    "anthropic": (anthropic.types.ToolParam, anthropic.types.MessageParam, anthropic.types.Message),
}


def fits(kind, values):
    """Validation drops unknown keys and is lazy about iterables, so the result is read out and compared."""

    def read_out(value):
        if isinstance(value, dict):
            return {key: read_out(item) for key, item in value.items()}
        return [read_out(item) for item in value] if isinstance(value, list | Iterator) else value

    adapter = TypeAdapter(list[kind])
    return read_out(adapter.validate_python(values)) == values


@pytest.mark.parametrize("provider", TYPES)
def test_openai_and_anthropic(provider):
    tool, message, response = TYPES[provider]
    assert fits(tool, definitions(provider, TOOLS))
    assert fits(message, result_messages(provider, CALLS, REPLIES))
    whole = turns.response(provider, ASKED, cut_off=True)
    turn = read_turn(provider, response.model_validate(whole))
    assert turn == read_turn(provider, whole) and len(turn.calls) == 2 and turn.cut_off


def test_that_check_can_fail():
    block = {"type": "tool_result", "tool_use_id": "a"}
    assert not fits(anthropic.types.MessageParam, [{"role": "user", "content": [block | {"error": True}]}])
    with pytest.raises(ValidationError):
        fits(anthropic.types.MessageParam, [{"role": "user", "content": [block | {"content": [{"type": "image"}]}]}])


def test_bedrock():
    converse = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2")).operation_model("Converse")
    asked = turns.message_of("bedrock", turns.response("bedrock", ASKED))
    request = {
        "modelId": "m",
        "messages": [asked, *result_messages("bedrock", CALLS, REPLIES)],
        "toolConfig": {"tools": definitions("bedrock", TOOLS)},
    }
    assert ParamValidator().validate(request, converse.input_shape).generate_report() == ""
    request["toolConfig"]["tools"][1]["toolSpec"]["description"] = ""
    assert ParamValidator().validate(request, converse.input_shape).has_errors()


@pytest.mark.external
def test_gemini():
    python = ROOT / ".venv-gemini" / "bin" / "python"
    assert python.exists(), "run `make env-gemini`"
    whole = turns.response("gemini", ASKED)
    given = {"tools": definitions("gemini", TOOLS), "messages": result_messages("gemini", CALLS, REPLIES)}
    command = [python, "-I", Path(__file__).with_name("check_with_genai.py")]
    printed = subprocess.check_output(command, input=json.dumps(given | {"response": whole}).encode())

    made = json.loads(printed)
    assert made["tools"] == ["strict", "bare", "either"]
    assert made["images"] == [base64.b64decode(PNG).hex()]
    assert read_turn("gemini", made["response"]) == read_turn("gemini", whole)
    as_object = json.loads(
        printed, object_hook=lambda fields: SimpleNamespace(**fields) if "n" not in fields and fields else fields
    )
    assert read_turn("gemini", as_object.response) == read_turn("gemini", whole)
