"""Which calls of a turn may run, for every finish reason that the SDKs list."""

from typing import get_args

import botocore.session
import pytest
from anthropic.types.beta import BetaStopReason
from openai.types.chat.chat_completion import Choice
from openai.types.responses import ResponseStatus
from openai.types.responses.response import IncompleteDetails

from tests.providers import turns
from toolfleet_contracts.providers import read_turn
from toolfleet_contracts.providers.finish import Finish, Permit

RUN, READ_ONLY, CUT_OFF, REFUSED, FAILED = Permit
TWO = [("write", {}, "a"), ("write", {}, "b")]


@pytest.mark.parametrize("provider", turns.PROVIDERS)
@pytest.mark.parametrize(
    ("reasons", "permits"),
    [
        (["stop", "tool_use", "STOP", "pause_turn", "tool_callstool_calls", "", None], [RUN, RUN]),
        (["length", "max_tokens", "MAX_TOKENS", "model_context_window_exceeded", "incomplete"], [RUN, CUT_OFF]),
        (["refusal", "guardrail_intervened", "content_filtered", "SAFETY", "content_filter: PII"], [REFUSED] * 2),
        (["schema_enforcement_failed", "malformed_tool_use", "MALFORMED_FUNCTION_CALL", "failed"], [FAILED] * 2),
        (["brand_new", "OTHER", "stoplength", 7], [READ_ONLY] * 2),
    ],
)
def test_one_rule_for_every_provider(provider, reasons, permits):
    for reason in reasons:
        assert read_turn(provider, turns.ending(provider, TWO, reason)).permits == permits, reason


def test_every_reason_that_the_sdks_list_is_known():
    bedrock = botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("StopReason").enum
    incomplete = get_args(get_args(IncompleteDetails.model_fields["reason"].annotation)[0])
    chat = get_args(Choice.model_fields["finish_reason"].annotation)
    listed = [*get_args(BetaStopReason), *bedrock, *chat, *get_args(ResponseStatus), *incomplete]
    assert len(listed) > 30 and [reason for reason in listed if Finish.of(reason).unknown] == []


def test_a_response_says_it_in_three_places():
    whole = turns.ending("openai-responses", TWO, "incomplete")
    filtered = whole | {"incomplete_details": {"reason": "content_filter"}}
    assert read_turn("openai-responses", filtered).permits == [REFUSED] * 2
    whole["output"][1]["status"] = "in_progress"
    assert read_turn("openai-responses", whole["output"]).permits == [CUT_OFF, RUN]
    assert read_turn("openai-responses", whole | {"status": "completed"}).permits == [RUN, RUN]


def test_a_call_that_text_follows_was_not_cut_off():
    whole = turns.ending("anthropic", TWO, "max_tokens")
    whole["content"].append({"type": "text", "text": "And th"})
    assert read_turn("anthropic", whole).permits == [RUN, RUN]
