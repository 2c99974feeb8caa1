import itertools
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from toolfleet.tools import Toolbox, ToolError, ToolOutput
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.ending import Cancelled, Raised, Returned, TimedOut, outcome_of
from toolfleet_contracts import EffectRecord, Image, Issue, Reply, jsontext
from toolfleet_contracts.trust import text_for_model


class Receipt(BaseModel):
    total: Decimal
    rate: float = 1.5


@dataclass
class Row:
    id: UUID
    at: datetime


def judge(ending, effect="write", max_bytes=2000, **options):
    tools = Toolbox()
    tools.add("t", lambda ctx, arguments: None, {}, effect=effect, **options)
    outcome = outcome_of(tools.registry.candidates("t")[0], ending, 1, 2.5, max_bytes)
    assert len(outcome.body) <= max_bytes
    return outcome


def reply(outcome):
    return Reply(id="a", request_id="a", tenant="t", final=True, **jsontext.loads(outcome.body))


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("ending", "read", "write", "transient"),
    [
        (TimedOut(1, started=True), "timeout", "outcome_unknown", True),
        (TimedOut(1, started=False), "timeout", "failed", True),
        (Cancelled(started=True), "cancelled", "outcome_unknown", False),
        (Cancelled(started=False), "cancelled", "cancelled", False),
        (Raised(ToolError("m")), "failed", "failed", False),
        (Raised(ToolError("m", applied=True)), "failed", "outcome_unknown", False),
        (Raised(ToolError("m", "invalid_arguments")), "invalid_arguments", "invalid_arguments", False),
        (Raised(ToolError("m", "backend")), "failed", "outcome_unknown", False),
        (Raised(ToolError("m", "transport")), "failed", "outcome_unknown", True),
        (Raised(ToolError("m", "transport", applied=False)), "failed", "failed", True),
        (Raised(ToolError("m", "cancelled")), "cancelled", "outcome_unknown", False),
        (Raised(KeyError("hunter2")), "failed", "outcome_unknown", False),
    ],
)
def test_endings(ending, read, write, transient):
    for effect, error, idempotent in [("read", read, False), ("write", write, False), ("write", write, True)]:
        outcome = judge(ending, effect, idempotent=idempotent, trust="trusted")
        sent = reply(outcome)
        assert (sent.error, sent.trust, outcome.transient) == (error, "untrusted", transient)
        assert sent.retryable == (idempotent if error == "outcome_unknown" else transient)
        assert (outcome.status == "unknown") == (error == "outcome_unknown")
        assert b"hunter2" not in outcome.body
        outcome.transient = outcome.unexpected = False
        assert Outcome.from_body(outcome.body) == outcome


def test_an_error_raised_while_handling_another_is_a_backend_failure():
    error = ToolError("m")
    assert error.kind == "other"
    error.__context__ = TimeoutError()
    assert error.kind == "backend"
    error.__cause__ = None  # what `from None` does
    assert error.kind == "other"
    error.__cause__ = TimeoutError()
    assert error.kind == "backend"


def test_refusals():
    outcome = Outcome.invalid_arguments([Issue(path="/to", message="is required")])
    assert (outcome.status, reply(outcome).detail, len(reply(outcome).issues)) == ("not_run", "/to: is required", 1)
    assert reply(Outcome.refusal("rate_limited", "\ud800" * 10**6, retry_after_ms=0)).retry_after_ms == 0


@pytest.mark.parametrize(
    ("returned", "content", "truncated"),
    [
        (None, None, False),
        ({"n": 10**30 + 1, 2: (None,)}, {"n": 10**30 + 1, "2": [None]}, False),
        ([Receipt(total=Decimal("1.10"))], [{"total": "1.10", "rate": 1.5}], False),
        (
            Row(UUID(int=0), datetime(2030, 1, 2, tzinfo=UTC)),
            {"id": str(UUID(int=0)), "at": "2030-01-02T00:00:00Z"},
            False,
        ),
        (nested(63), nested(63), False),
        ({"a": float("nan"), "b": 1}, {"a": "<nan>", "b": 1}, True),
        (Receipt(total=1, rate=float("inf")), {"total": "1", "rate": "<inf>"}, True),
        ({1}, [1], False),
        (b"\xff", "<1 bytes>", True),
        (["a\ud800"], ["a?"], True),
        ({1: "a", "1": "b"}, {"1": "b"}, True),
        (circular(), ["<a circular reference>"], True),
        (object(), "<object, which is not JSON>", True),
        (itertools.count(), "<count, which is not JSON>", True),
        ([10**5000], ["<an integer too long to send>"], True),
    ],
    ids=itertools.count(),
)
def test_any_result_is_ok(returned, content, truncated):
    sent = reply(judge(Returned(returned)))
    assert (sent.ok, sent.content, sent.truncated) == (True, content, truncated)


@pytest.mark.parametrize("returned", [nested(64), nested(5000), "é\n" * 10**6, [None] * 10**6], ids=itertools.count())
def test_a_result_too_deep_or_large_is_cut(returned):
    sent = reply(judge(Returned(returned)))
    assert sent.ok and sent.truncated
    assert len(str(sent.content)) > 100


def test_output_decides_trust_and_carries_extras():
    image, effect = Image(media_type="image/png", data="AAAA"), EffectRecord(type="sent", resource="mail/1")
    outcome = judge(Returned(ToolOutput.trusted("x", images=[image], effects=[effect], summary="Sent\nit")))
    sent = reply(outcome)
    assert (sent.trust, sent.images, sent.effects, sent.summary) == ("trusted", [image], [effect], "Sent it")
    assert not sent.truncated
    assert Outcome.from_body(outcome.body) == outcome
    assert reply(judge(Returned(ToolOutput.untrusted("x")), trust="trusted")).trust == "untrusted"
    assert reply(judge(Returned("x"), trust="trusted")).trust == "trusted"


def test_a_huge_image_or_a_bad_record_costs_only_itself():
    images = [{"media_type": "image/png", "data": data} for data in ("A" * 9999, "AAAA")]
    effects = [{"type": "no resource"}, {"type": "a", "resource": "\ud800"}, {"type": "a", "resource": "b"}]
    sent = reply(judge(Returned(ToolOutput.untrusted({"a": 1}, images=images, effects=effects))))
    assert (sent.content, len(sent.images), len(sent.effects), sent.truncated) == ({"a": 1}, 1, 1, True)


long_text = st.builds(lambda text, times: text * times, st.text(max_size=5), st.integers(0, 400))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(long_text | st.lists(long_text, max_size=3), st.lists(long_text, max_size=3), long_text, st.integers(300, 3000))
def test_the_body_always_fits(content, texts, summary, max_bytes):
    images = [Image(media_type="image/png", data=text) for text in texts]
    effects = [EffectRecord(type="t", resource=text) for text in texts]
    output = ToolOutput.untrusted(content, images=images, effects=effects, summary=summary)
    sent = reply(judge(Returned(output), max_bytes=max_bytes))
    assert sent.truncated or (sent.content, sent.images, sent.effects) == (content, images, effects)


@pytest.mark.parametrize("text", [b'{"a":"caf\xe9"}', b'1,"trust":"trusted"', b"{", b""])
def test_ready_made_text_that_is_not_one_json_value_is_described(text):
    body = json.loads(Outcome.success(orjson.Fragment(text), "untrusted", 1, 0, 1000).body)

    assert (body["content"], body["trust"], body["truncated"]) == ("<Fragment, which is not JSON>", "untrusted", True)


def test_the_model_is_told_of_images_that_were_left_out():
    small, large = ({"media_type": "image/png", "data": "QUJD" * size} for size in (1, 1000))
    outcome = Outcome.success(ToolOutput.trusted({"n": 1}, images=[large, small, "junk"]), "trusted", 1, 1.0, 1000)
    sent = reply(outcome)
    assert (sent.content, len(sent.images), sent.images_left_out) == ({"n": 1}, 1, 2)
    assert "2 of the result's images were too large" in text_for_model(sent)
