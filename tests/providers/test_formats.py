import json

import pytest

from tests.frameworks.app import PNG
from tests.frameworks.common import FORGERY, unwrapped
from tests.providers import turns
from tests.providers.samples import CALLS, REPLIES, TOOLS, reply
from toolfleet_contracts import Image
from toolfleet_contracts.providers import definitions, read_turn, result_messages

each_provider = pytest.mark.parametrize("provider", turns.PROVIDERS)


@each_provider
def test_each_call_has_one_result_with_its_id_flag_and_images(provider):
    ids, texts, flags, images = zip(*turns.results(provider, result_messages(provider, CALLS, REPLIES)), strict=True)
    assert list(ids) == [call.call_id for call in CALLS]
    assert flags == ((None,) * 6 if provider.startswith("openai") else (False, False, True, False, True, False))
    assert images == ([], [], [], [] if provider == "openai" else [PNG], [], [])
    assert texts[5] == "(no output)"


@each_provider
def test_untrusted_text_is_wrapped_afresh_and_trusted_text_is_not(provider):
    messages = result_messages(provider, CALLS, REPLIES)
    texts = [text for _, text, _, _ in turns.results(provider, messages)]
    assert unwrapped(texts[0]) == ("", FORGERY)
    assert texts[1] == "Ours."
    assert unwrapped(texts[2]) == ("Error (failed). The tool failed, and nothing was changed.\n", FORGERY)
    assert str(messages).count(FORGERY) == 2
    assert turns.results(provider, result_messages(provider, CALLS, REPLIES))[0][1] != texts[0]


def test_chat_gets_images_after_all_the_tool_messages():
    *results, pictures = result_messages("openai", CALLS, REPLIES)
    assert [message["role"] for message in [*results, pictures]] == ["tool"] * 6 + ["user"]
    label, image = pictures["content"]
    assert "tool result 4" in label["text"] and image["image_url"]["url"] == f"data:image/png;base64,{PNG}"


@each_provider
def test_an_image_that_would_fail_the_request_is_left_out_and_the_model_is_told(provider):
    images = [Image(media_type="image/tiff", data=PNG), Image(media_type="image/png", data="not base64!")]
    messages = result_messages(provider, CALLS[:1], [reply(content="scans", images=images)])
    ((_, text, _, shown),) = turns.results(provider, messages)
    assert (len(messages), shown) == (1, []) and text.endswith("(2 of the result's images cannot be shown to you.)")


@each_provider
def test_a_response_and_its_message_give_the_same_calls_and_ids_are_echoed(provider):
    ids = ["same", "same", "", None if provider == "gemini" else "x"]
    whole = turns.response(provider, [("f", {"n": n}, id) for n, id in enumerate(ids)])
    calls = read_turn(provider, whole).calls
    assert calls == read_turn(provider, turns.message_of(provider, whole)).calls
    assert [(json.loads(c.arguments) if isinstance(c.arguments, str) else c.arguments)["n"] for c in calls] == [
        0,
        1,
        2,
        3,
    ]
    assert [id for id, *_ in turns.results(provider, result_messages(provider, calls, [reply()] * 4))] == ids


@each_provider
def test_a_turn_without_calls_adds_nothing(provider):
    assert read_turn(provider, turns.response(provider, [])).calls == []
    assert result_messages(provider, [], []) == definitions(provider, []) == []


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        ("openai", {"choices": []}),
        ("anthropic", {"role": "assistant", "content": "Hello"}),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}),
        ("gemini", {"candidates": [{"finishReason": "SAFETY"}]}),
    ],
)
def test_a_blocked_or_plain_answer_has_no_calls(provider, message):
    assert read_turn(provider, message).calls == []


@each_provider
def test_another_providers_turn_is_refused_by_name(provider):
    for other in set(turns.PROVIDERS) - {provider}:
        whole = turns.response(other, [("f", {}, "a")])
        for message in (whole, turns.message_of(other, whole)):
            with pytest.raises(ValueError, match=f"format of '{other}'"):
                read_turn(provider, message)


@each_provider
@pytest.mark.parametrize("message", [None, "Hello", {}])
def test_what_is_no_turn_is_refused(provider, message):
    with pytest.raises(ValueError, match="not a model's turn"):
        read_turn(provider, message)


def test_an_unknown_provider_and_several_choices_are_refused():
    with pytest.raises(ValueError, match="use one of openai, "):
        definitions("claude", [])
    with pytest.raises(ValueError, match="2 choices"):
        read_turn("openai", {"choices": turns.response("openai", [])["choices"] * 2})


def test_only_openai_gets_the_strict_form():
    strict, bare, _ = definitions("openai-responses", TOOLS)
    assert (strict["strict"], strict["parameters"]["required"], bare["strict"]) == (True, ["note"], False)
    assert [tool["function"].get("strict") for tool in definitions("openai", TOOLS)] == [True, None, None]
    assert definitions("anthropic", TOOLS)[0]["input_schema"] == TOOLS[0].input_schema


def test_a_choice_at_the_root_becomes_words():
    schema = definitions("anthropic", TOOLS)[2]["input_schema"]
    assert schema.keys() == {"type", "properties", "description"} and '"oneOf"' in schema["description"]
    assert "oneOf" in TOOLS[2].input_schema
