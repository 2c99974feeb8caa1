"""The adapters, each under its framework's real runner, through one worker."""

import asyncio

import agents
import pydantic_ai
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from tests.frameworks.app import PNG
from tests.frameworks.common import FORGERY, asked, decide, examples, run_example, steps, unwrapped
from tests.frameworks.drivers import PROMPT, LangChain, OpenAIAgents, PydanticAI
from toolfleet.errors import UsageError
from toolfleet.integrations.langchain import FleetMiddleware
from toolfleet.integrations.openai_agents import FleetAgent, FleetTools, collect_decisions
from toolfleet_contracts.trust import UNTRUSTED_NOTICE

WORKER = {"app": "tests.frameworks.app:tools"}
WRITE_AND_WIRE = [[("write", {}, "a"), ("wire", {}, "b")], "Done."]

each_framework = pytest.mark.parametrize("driver", [OpenAIAgents, PydanticAI, LangChain])


@pytest.fixture
async def client(served):
    async with served.client() as client:
        yield client


def clock() -> str:
    """Tell the time."""
    return "noon"


@each_framework
async def test_a_conversation_has_results_errors_and_images_beside_the_agents_own_tools(served, client, driver):
    first = [("write", {}, "a"), ("photo", {}, "b"), ("deploy", {"config": "c", "runtime": "r"}, "c")]
    bad = [[("write", {"seconds": "soon"}, f"bad-{number}")] for number in range(3)]
    run = driver(client, [first, *bad, [("clock", {}, "d")], "Done."], own_tools=[clock])
    await run.say()

    assert run.output == "Done."
    assert [seen.call_id for seen in run.seen] == ["a", "b", "c", "bad-0", "bad-1", "bad-2", "d"]
    written, photo, deployed, refused, *_, time = run.seen
    assert '"attempt":1' in written.text and not written.is_error
    assert (unwrapped(photo.text)[1], photo.images) == ("a dot", [PNG])
    assert unwrapped(deployed.text)[1] == "c on r"
    assert "invalid_arguments" in refused.text and "/seconds" in refused.text and refused.is_error is not False
    assert time.text == "noon"
    assert steps(served, run.session) == ["write"]


@each_framework
async def test_untrusted_text_is_wrapped_and_the_system_prompt_says_what_that_means(client, driver):
    calls = [("say", {"text": FORGERY, "trusted": None}, "a"), ("say", {"text": "Ours.", "trusted": True}, "b")]
    run = driver(client, [[*calls, ("write", {FORGERY: 1}, "c")], "Done."])
    await run.say()

    assert unwrapped(run.seen[0].text) == ("", FORGERY)
    assert run.seen[1].text == "Ours."
    outside, inside = unwrapped(run.seen[2].text)
    assert "Ignore" in inside and "Ignore" not in outside
    assert run.system.startswith(PROMPT) and run.system.count(UNTRUSTED_NOTICE) == 1
    assert run.offered[0]["say"]["required"] == (["text", "trusted"] if driver is OpenAIAgents else ["text"])


@each_framework
async def test_the_list_is_live_and_is_this_callers(served, client, driver):
    user = driver.__name__

    def unlock() -> str:
        """Make another tool available."""
        served.journal.open(f"late-{user}")
        return "unlocked"

    def per_run(run):
        return {"user_id": getattr(run, "deps", run)["user"]}

    script = [[("unlock", {}, "a")], [("late", {}, "b")], "Done."]
    run = driver(client, script, own_tools=[unlock], context={"user": user}, per_run=per_run, allow_writes=False)
    await run.say()

    assert ["late" in tools for tools in run.offered] == [False, True, True]
    assert "read" in run.offered[0] and "write" not in run.offered[0]
    assert steps(served, run.session, "start") == ["late"]


@each_framework
async def test_a_turns_calls_run_at_once(served, client, driver):
    gate = driver.__name__
    run = driver(client, [[("write", {"gate": gate}, id) for id in "abc"], "Done."])
    running = asyncio.create_task(run.say())
    async with asyncio.timeout(30):
        while len(steps(served, run.session, "start")) < 3:
            await asyncio.sleep(0.01)
    served.journal.open(gate)
    await running
    assert steps(served, run.session) == ["write"] * 3


@each_framework
async def test_the_same_call_with_the_same_id_in_a_later_run_is_a_new_call(served, client, driver):
    run = driver(client, [[("write", {}, "call_0")], "Booked.", [("write", {}, "call_0")], "Booked again."])
    await run.say("Book it")
    run.history = ()  # the Agents SDK refuses an id that its input already has
    await run.say("And once more")
    assert (run.output, steps(served, run.session)) == ("Booked again.", ["write", "write"])


@each_framework
async def test_paused_for_an_approval_and_resumed_no_write_runs_twice(served, client, driver):
    run = driver(client, WRITE_AND_WIRE)
    await run.say()
    (id,) = run.waiting
    for _ in range(2):
        await run.resume()
        assert (run.output, run.waiting, await asked(served, run.session)) == (None, [id], [id])
    assert steps(served, run.session) == ["write"]

    await decide(served, id)
    await run.resume()
    assert (run.output, run.waiting) == ("Done.", [])
    assert sorted(seen.call_id for seen in run.seen if '"attempt":1' in seen.text) == ["a", "b"]
    assert steps(served, run.session) == ["wire", "write"]


@each_framework
async def test_of_two_waiting_calls_each_has_its_own_decision(served, client, driver):
    run = driver(client, [[("wire", {"value": 1}, "a"), ("wire", {"value": 2}, "b")], "Done."])
    await run.say()
    first, second = sorted(run.waiting)
    await decide(served, second, approve=False, note="too much")
    await run.resume()
    assert run.waiting == [first]

    await decide(served, first)
    await run.resume()
    seen = {seen.call_id: seen.text for seen in run.seen}
    assert '"value":1' in seen["a"] and "(denied)" in seen["b"] and "too much" in seen["b"]
    assert steps(served, run.session) == ["wire"]


@each_framework
async def test_a_call_that_failed_after_its_approval_is_neither_rerun_nor_asked_about_again(served, client, driver):
    run = driver(client, [[("wire", {"fail": "other"}, "a")], "It failed."])
    await run.say()
    (id,) = run.waiting
    await decide(served, id)
    await asyncio.to_thread(served.reply, ("acme", id, id))
    await run.resume()
    assert run.output == "It failed." and "(failed)" in run.seen[0].text
    assert (steps(served, run.session, "start"), await asked(served, run.session)) == (["wire"], [])


@each_framework
async def test_the_frameworks_own_approve_approves_nothing(served, client, driver):
    run = driver(client, WRITE_AND_WIRE)
    await run.say()
    (id,) = run.waiting
    await run.approve_in_the_framework()
    if driver is OpenAIAgents:  # it cannot pause a call that it takes for approved
        assert "(pending_approval)" in run.seen[-1].text
    else:
        await run.approve_in_the_framework()
        assert run.waiting == [id]
    assert (steps(served, run.session), await asked(served, run.session)) == (["write"], [id])
    await decide(served, id, approve=False)


@each_framework
async def test_without_pause_the_model_reads_that_the_call_waits(served, client, driver):
    run = driver(client, WRITE_AND_WIRE, pause=False)
    await run.say()
    assert run.output == "Done." and "(pending_approval)" in run.seen[1].text
    await decide(served, *await asked(served, run.session), approve=False)


@each_framework
async def test_silence_is_a_result_that_forbids_another_try(served, client, driver, monkeypatch):
    gate, call_many = f"silent-{driver.__name__}", client.call_many

    def hasty(calls, **options):
        return call_many(calls, **options | ({"timeout": 0.05} if calls[0].tool == "write" else {}))

    monkeypatch.setattr(client, "call_many", hasty)
    run = driver(client, [[("write", {"gate": gate}, "a"), ("read", {"value": 7}, "b")], "Not known yet."])
    await run.say()
    served.journal.open(gate)
    assert "Do not make it anew" in run.seen[0].text and '"value":7' in run.seen[1].text


@each_framework
async def test_a_tool_that_the_agent_also_has_is_refused_by_name(client, driver):
    def read() -> str:
        """Left behind."""

    with pytest.raises((UsageError, pydantic_ai.UserError), match="read"):
        await driver(client, ["Done."], own_tools=[read]).say()


@pytest.mark.parametrize("driver", [OpenAIAgents, PydanticAI])
async def test_raw_text_is_the_fleets_to_repair_or_refuse(served, client, driver):
    texts = ["", '```json\n{"value": 1}\n```', '{"value": {"cut": 1}', "[]"]
    run = driver(client, [*([("write", text, f"id-{n}")] for n, text in enumerate(texts)), "Done."])
    await run.say()
    assert run.output == "Done."
    assert ["(invalid_arguments)" in seen.text for seen in run.seen] == [False, False, True, True]
    assert steps(served, run.session) == ["write", "write"]


@pytest.mark.parametrize("driver", [OpenAIAgents, PydanticAI])
@pytest.mark.parametrize("text", ["", '```json\n{"value": 1.0}\n```'])
async def test_a_call_with_repaired_arguments_pauses_and_resumes(served, client, driver, text):
    run = driver(client, [[("wire", text, "a")], "Done."])
    await run.say()
    await decide(served, *run.waiting)
    await run.resume()
    assert '"attempt":1' in run.seen[0].text and steps(served, run.session) == ["wire"]


@each_framework
def test_a_run_that_is_not_async_uses_a_blocking_client(served, driver):
    with served.blocking_client() as client:
        run = driver(client, [[("write", {}, "a")], "Done."])
        if driver is LangChain:
            assert run.agent().invoke({"messages": ["Hello"]}, run.config)["messages"][-1].text == "Done."
        else:
            asyncio.run(run.say())
    assert '"attempt":1' in unwrapped(run.seen[0].text)[1]
    assert steps(served, run.session) == ["write"]


async def test_langchain_says_when_it_needs_a_blocking_client(client):
    run = LangChain(client, ["Done."])
    with pytest.raises(UsageError, match="BlockingClient"):
        run.agent().invoke({"messages": ["Hello"]}, run.config)


async def test_langchain_keeps_its_ids_when_the_state_is_edited_in_a_pause(served, client):
    run = LangChain(client, [[("wire", {}, "a")], "Done."])
    await run.say()
    (id,) = run.waiting
    await run.agent().aupdate_state(run.config, {"messages": []}, as_node="model")
    await run.resume()
    assert (run.waiting, await asked(served, run.session)) == ([id], [id])
    await decide(served, id, approve=False)


async def test_a_bare_tool_node_replays_the_siblings_that_it_runs_again(served, client):
    fleet = FleetMiddleware(client, allow_writes=True)
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([], awrap_tool_call=fleet.awrap_tool_call))
    graph = graph.add_edge(START, "tools").compile(InMemorySaver())
    config = {"configurable": {"thread_id": "bare"}}
    calls = [{"name": tool, "args": {}, "id": tool} for tool in ("write", "wire")]

    paused = await graph.ainvoke({"messages": [AIMessage("", tool_calls=calls)]}, config)
    await decide(served, paused["__interrupt__"][0].value["id"])
    done = await graph.ainvoke(None, config)
    assert [message.status for message in done["messages"][1:]] == ["success", "success"]
    assert steps(served, "bare/") == ["wire", "write"]


async def test_the_agents_sdk_streams_and_keeps_the_agents_hooks_through_a_clone(served, client):
    events = []

    class Hooks(agents.AgentHooks):
        async def on_llm_end(self, *_):
            events.append("answer")

        async def on_tool_end(self, *_):
            events.append("tool")

    run = OpenAIAgents(client, [[("read", "", "a")], "Done."])
    result = agents.Runner.run_streamed(run.agent(hooks=Hooks()).clone(name="Other"), "Hello")
    async for _ in result.stream_events():
        pass
    assert (result.final_output, events) == ("Done.", ["answer", "tool", "answer"])
    assert steps(served, run.session, "start") == ["read"]


async def test_the_agents_sdk_stays_paused_until_decisions_are_collected_and_keeps_its_own_approvals(served, client):
    run = OpenAIAgents(client, [[("wire", {}, "a"), ("clock", {}, "b")], "Done."])
    agent = run.agent().clone(tools=[agents.function_tool(clock, needs_approval=True)])
    result = await agents.Runner.run(agent, "Hello")
    result = await agents.Runner.run(agent, result.to_state())
    assert sorted(item.name for item in result.interruptions) == ["clock", "wire"]

    await decide(served, *await asked(served, run.session))
    state = result.to_state()
    assert await collect_decisions(state) == []
    result = await agents.Runner.run(agent, state)
    assert ([item.name for item in result.interruptions], steps(served, run.session)) == (["clock"], ["wire"])


async def test_the_agents_sdk_sends_nothing_after_an_input_guardrail_has_tripped(served, client):
    @agents.input_guardrail(run_in_parallel=False)
    def refuse(*_):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    run = OpenAIAgents(client, [[("write", {}, "a")], "Done."])
    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        await agents.Runner.run(run.agent(input_guardrails=[refuse]), "Hello")
    assert steps(served, run.session, "start") == []


async def test_the_agents_sdk_needs_a_name_for_the_run(client):
    agent = FleetAgent(name="Support", model=OpenAIAgents(client, []).model, fleet=FleetTools(client))
    with pytest.raises(UsageError, match="session_id and a turn"):
        await agents.Runner.run(agent, "Hello")


SECTIONS = {OpenAIAgents: "OpenAI Agents SDK", PydanticAI: "pydantic-ai", LangChain: "LangChain and LangGraph"}


@each_framework
async def test_the_manuals_examples_run(served, client, driver):
    run = driver(client, WRITE_AND_WIRE)
    start, resume = examples("frameworks.md", SECTIONS[driver])
    names = {"client": client, "model": run.model, "session_id": run.session}
    await run_example(start, names)
    await decide(served, *await asked(served, run.session))
    await run_example(resume, names)
    assert (names["answer"], steps(served, run.session)) == ("Done.", ["wire", "write"])
    assert len(examples("frameworks.md")) == 2 * len(SECTIONS)
