"""The examples of the agent's page, run as they stand, but for the base URL."""

import asyncio

import pytest

from tests.agent.playback import KEY, calling
from tests.docs.test_examples import blocks, run
from toolfleet.agent import Agent, Conversation, SQLiteMemory

LOOP, MEMORY, *STRUCTURED = blocks("docs/agent.md")


@pytest.fixture(autouse=True)
def _variables(_no_real_provider, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)


def aimed(code, playback):
    assert code.count("Model(") == code.count('OpenAIModel("gpt-5")') == 1
    return code.replace('OpenAIModel("gpt-5")', f'OpenAIModel("gpt-5", base_url="{playback.url}")')


def test_structured_output(playback, capsys):
    playback.play('{"cents": 7900, "reason": "damaged"}', '{"cents": 5000, "reason": "damaged"}')
    run(aimed("\n".join(STRUCTURED), playback))
    (failure,) = blocks("docs/agent.md", "text")
    assert capsys.readouterr().out == f"cents=5000 reason='damaged' in 2 attempts\n{failure}"


def test_the_agent(fleet, playback, monkeypatch, capsys):
    fleet.start_worker("examples.shop:tools")
    monkeypatch.setenv("TOOLFLEET_KAFKA", fleet.kafka)
    monkeypatch.setenv("TOOLFLEET_NAMESPACE", fleet.namespace)
    refund = calling(("refund", {"order_id": "A-1001", "cents": 500, "reason": "late"}))
    playback.play(refund, "Refunded.", refund, "Refunded.", "Yes.")
    example = run(aimed(LOOP + MEMORY, playback))
    assert capsys.readouterr().out.endswith("Refunded.\n")
    assert asyncio.run(SQLiteMemory("memory.db").recall("acme", "ana", "A-1001")) == example.result.actions

    async def with_the_other_memory():
        async with fleet.client() as client, playback.model() as model:
            agent = Agent(client, model, memory=example.DictMemory())
            for message in "Refund again", "Did you?":
                await agent.run(Conversation(tenant="acme", user_id="ana"), message, allow_writes=True)

    asyncio.run(with_the_other_memory())
    assert '{"refunded_cents":500}' in playback.texts()[1]
