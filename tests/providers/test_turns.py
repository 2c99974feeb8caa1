"""A model's turn through a real worker."""

import asyncio
import uuid
from types import SimpleNamespace

import pytest
from openai.types.chat import ChatCompletion

from tests.frameworks.common import FORGERY, asked, decide, examples, run_example, steps, unwrapped
from tests.providers import turns
from toolfleet.agent.turns import run_tool_calls, tool_definitions

WORKER = {"app": "tests.frameworks.app:tools"}


@pytest.fixture
async def client(served):
    async with served.client() as client:
        yield client


@pytest.fixture
def session():
    return uuid.uuid4().hex


@pytest.fixture
def run(client, session):
    def run(calls, provider="anthropic", turn=0, cut_off=False, **options):
        message = turns.response(provider, calls, cut_off=cut_off)
        return run_tool_calls(client, provider, message, session_id=session, turn=turn, allow_writes=True, **options)

    return run


@pytest.mark.parametrize("provider", turns.PROVIDERS)
async def test_a_resumed_turn_replays_and_a_new_one_runs(served, run, session, provider):
    calls = [("write", {}, "same"), ("write", {}, "same"), ("say", {"text": FORGERY}, "c"), ("invented", {}, "d")]
    first, again = await run(calls, provider), await run(calls, provider)
    assert [reply.error for reply in first.replies] == [None, None, None, "unknown_tool"]
    assert [reply.content for reply in again.replies] == [reply.content for reply in first.replies]
    shown = turns.results(provider, again.messages)
    assert [id for id, *_ in shown] == ["same", "same", "c", "d"] and unwrapped(shown[2][1]) == ("", FORGERY)
    assert len(steps(served, session)) == 2

    await run(calls, provider, turn=1)
    assert len(steps(served, session)) == 4


async def test_silence_costs_no_other_result_and_a_resume_fetches_the_answer(served, run, session):
    calls = [("write", {"gate": session}, "a"), ("write", {}, "b")]
    while not (results := await run(calls, timeout=0.3)).replies[1].final:  # a busy machine may need another
        pass
    assert [(r.error, r.final, r.tenant) for r in results.replies] == [
        ("in_progress", False, "acme"),
        (None, True, "acme"),
    ]
    assert "Do not make it anew" in turns.results("anthropic", results.messages)[0][1]

    served.journal.open(session)
    assert all(reply.ok for reply in (await run(calls)).replies)
    assert len(steps(served, session)) == 2


async def test_a_resume_neither_asks_twice_nor_reruns_what_failed(served, run, session):
    calls = [("wire", {"fail": "other"}, "a"), ("write", {"fail": "other"}, "b")]
    for _ in range(2):
        waiting, failed = (await run(calls)).replies
        assert (waiting.error, failed.error, await asked(served, session)) == (
            "pending_approval",
            "failed",
            [waiting.id],
        )
    await decide(served, waiting.id)
    await asyncio.to_thread(served.reply, ("acme", waiting.id, waiting.request_id))
    assert [reply.error for reply in (await run(calls)).replies] == ["failed", "failed"]
    assert (steps(served, session, "start"), await asked(served, session)) == (["wire", "write"], [])


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic", "bedrock"])
async def test_a_call_that_the_token_limit_cut_off_does_not_run(served, run, session, provider):
    results = await run([("write", {}, "a"), ("write", {}, "b")], provider, cut_off=True)
    assert [reply.error for reply in results.replies] == [None, "invalid_arguments"]
    assert "token limit" in turns.results(provider, results.messages)[1][1]
    assert len(steps(served, session)) == 1


@pytest.mark.parametrize(
    ("provider", "reason", "errors", "words"),
    [
        ("anthropic", "schema_enforcement_failed", ["invalid_arguments"] * 2, "faulty"),
        ("bedrock", "guardrail_intervened", ["not_permitted"] * 2, "refusal"),
        ("gemini", "BRAND_NEW", [None, "not_permitted"], "only reads"),
    ],
)
async def test_a_turn_that_did_not_finish_well_writes_nothing(served, client, session, provider, reason, errors, words):
    message = turns.ending(provider, [("read", {}, "a"), ("write", {}, "b")], reason)
    results = await run_tool_calls(client, provider, message, session_id=session, turn=0, allow_writes=True)
    assert [reply.error for reply in results.replies] == errors
    assert words in turns.results(provider, results.messages)[1][1]
    assert steps(served, session, "start") == ["read"] * errors.count(None)


@pytest.mark.parametrize("provider", turns.PROVIDERS)
async def test_an_id_that_is_a_number_is_taken_as_text(run, provider):
    results = await run([("read", {}, 0), ("read", {}, 17)], provider)
    assert [(reply.ok, reply.call_id) for reply in results.replies] == [(True, "0"), (True, "17")]
    assert [result[0] for result in turns.results(provider, results.messages)] == ["0", "17"]


async def test_one_unsendable_call_does_not_stop_the_others(served, run, session):
    odd = [{"value": "\ud83d"}, {"value": float("nan")}, {"value": "x" * 1_000_000}, [1]]
    results = await run([*(("write", arguments, "a") for arguments in odd), ("", {}, "b"), ("write", {}, "c")])
    assert [reply.ok for reply in results.replies] == [False] * 5 + [True]
    assert len(steps(served, session)) == 1


async def test_a_turn_must_be_named(client):
    with pytest.raises(TypeError, match="session_id and turn"):
        await run_tool_calls(client, "openai", turns.response("openai", [("write", {}, "a")]), session_id="s")


def test_a_blocking_client_needs_no_await(served, session):
    message = turns.response("bedrock", [("write", {}, "a")])
    with served.blocking_client() as client:
        names = [tool["toolSpec"]["name"] for tool in tool_definitions(client, "bedrock")]
        results = run_tool_calls(client, "bedrock", message, session_id=session, turn=0, allow_writes=True)
    assert "read" in names and "write" not in names
    assert results.replies[0].ok and steps(served, session) == ["write"]


async def test_the_manuals_examples_run(served, client):
    refund = ("refund", {"order_id": "A-1001", "cents": 500, "reason": "late"}, "a")
    script = [[refund], []]

    async def create(tools, **_):
        assert "refund" in [tool["function"]["name"] for tool in tools]
        return ChatCompletion.model_validate(turns.response("openai", script.pop(0)))

    loop, holding = examples("providers.md")
    openai = SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))
    names = {"client": client, "openai": openai, "model": "m"}
    await run_example(loop, names)
    assert not script and '"refunded_cents":500' in names["messages"][3]["content"]

    names |= {"messages": [], "message": turns.response("anthropic", [("wire", {}, "a")])}
    await run_example(holding, names)
    assert names["messages"] == []
    await decide(served, *await asked(served, "s43/"))
    await run_example(holding, names)
    assert len(names["messages"]) == 2 and steps(served, "s43/") == ["wire"]
