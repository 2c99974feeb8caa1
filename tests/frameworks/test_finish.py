"""Turns that did not finish well, as each framework's real model class or stream hands them over."""

import json
import uuid

import agents
import httpx2
import pydantic_ai as pai
import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.frameworks.common import decide, steps
from toolfleet.integrations.langchain import FleetMiddleware
from toolfleet.integrations.openai_agents import FleetAgent, FleetTools, collect_decisions
from toolfleet.integrations.pydantic_ai import FleetToolset

WORKER = {"app": "tests.frameworks.app:tools"}


@pytest.fixture
async def client(served):
    async with served.client() as client:
        yield client


def chat_server(calls, reason, read):
    """An OpenAI client whose first answer is these calls, each a (tool, raw arguments). Results go into `read`."""

    def answer(request):
        body = json.loads(request.content)
        read[:] = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        asked = [
            {"index": n, "id": f"c{n}", "type": "function", "function": {"name": tool, "arguments": text}}
            for n, (tool, text) in enumerate(calls)
        ]
        said = {"role": "assistant"} | ({"content": "Done."} if read else {"tool_calls": asked})
        frame, end = {"id": "c", "created": 1, "model": "m"}, {"index": 0, "finish_reason": "stop" if read else reason}
        if not body.get("stream"):
            return httpx2.Response(
                200, json=frame | {"object": "chat.completion", "choices": [end | {"message": said}]}
            )
        choices = [{"index": 0, "delta": said}, end | {"delta": {}}]
        chunks = [json.dumps(frame | {"object": "chat.completion.chunk", "choices": [choice]}) for choice in choices]
        events = "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"])
        return httpx2.Response(200, text=events, headers={"Content-Type": "text/event-stream"})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    return AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key="not-a-key", http_client=http)


def sdk_agent(client, session, server):
    fleet = FleetTools(client, allow_writes=True, session_id=session, turn=1)
    return FleetAgent(name="Support", model=agents.OpenAIChatCompletionsModel("m", server), fleet=fleet)


async def openai_agents(client, session, calls, reason, read):
    await agents.Runner.run(sdk_agent(client, session, chat_server(calls, reason, read)), "Go")


async def openai_agents_streamed(client, session, calls, reason, read):
    run = agents.Runner.run_streamed(sdk_agent(client, session, chat_server(calls, reason, read)), "Go")
    async for _ in run.stream_events():
        pass


async def pydantic_ai_streamed(client, session, calls, reason, read):
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=chat_server(calls, reason, read)))
    agent = pai.Agent(model, toolsets=[FleetToolset(client, allow_writes=True)])
    with pai.models.override_allow_model_requests(True):
        async with agent.run_stream("Go", conversation_id=session) as run:
            await run.get_output()


async def langchain_streamed(client, session, calls, reason, read, keeps_text=False):
    class Model(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            read[:] = [message.text for message in messages if isinstance(message, ToolMessage)]
            parts = [{"index": n, "id": f"c{n}", "name": tool, "args": text} for n, (tool, text) in enumerate(calls)]
            kept = [{"type": "tool_use", "id": p["id"], "partial_json": p["args"]} for p in parts if keeps_text]
            chunks = [AIMessageChunk("Done.") if read else AIMessageChunk(kept, tool_call_chunks=parts)]
            chunks.append(AIMessageChunk("", response_metadata={"finish_reason": "stop" if read else reason}))
            return generate_from_stream(ChatGenerationChunk(message=chunk) for chunk in chunks)

    agent = create_agent(Model(), middleware=[FleetMiddleware(client, allow_writes=True)])
    await agent.ainvoke({"messages": ["Go"]}, {"configurable": {"thread_id": session}})


@pytest.mark.parametrize("run", [openai_agents, openai_agents_streamed, pydantic_ai_streamed, langchain_streamed])
@pytest.mark.parametrize(
    ("reason", "arguments", "ran", "words"),
    [
        ("tool_calls", "{}", ["read", "write"], '"attempt":1'),
        ("length", '{"value": "id < 10', ["read"], "token limit"),
        ("length", "", ["read"], "token limit"),
        ("content_filter", "{}", [], "refusal"),
        ("malformed_tool_use", "{}", [], "faulty"),
        ("brand_new", "{}", ["read"], "only reads"),
    ],
)
async def test_the_finish_reason_decides(served, client, run, reason, arguments, ran, words):
    session, read = uuid.uuid4().hex, []
    await run(client, session, [("read", "{}"), ("write", arguments)], reason, read)
    assert steps(served, session, "start") == ran
    assert words in read[1]


async def test_langchain_cannot_complete_a_call_whose_text_was_kept(served, client):
    session, read = uuid.uuid4().hex, []
    await langchain_streamed(client, session, [("write", '{"value": "id < 10')], None, read, keeps_text=True)
    assert steps(served, session, "start") == [] and "interrupted" in read[0]


async def test_a_cut_off_call_stays_so_in_a_stored_run(served, client):
    session, read = uuid.uuid4().hex, []
    agent = sdk_agent(client, session, chat_server([("wire", "{}"), ("wire", "")], "length", read))
    state = await agents.RunState.from_string(agent, (await agents.Runner.run(agent, "Go")).to_state().to_string())
    [waiting] = await collect_decisions(state)
    await decide(served, waiting.id, approve=False)
    assert await collect_decisions(state) == []
    await agents.Runner.run(agent, state)
    assert sorted("token limit" in text for text in read) == [False, True]
