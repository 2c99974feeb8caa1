"""Each framework's real runner with its own scripted model, behind one face.

A script has a step for each answer of the model: its last words, or calls as (tool, arguments, call id). Every run and
resume builds a new agent and goes through the framework's stored form, as another process would.
"""

import json
import uuid
from typing import NamedTuple

import agents
import pydantic_ai as pai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.models.function import FunctionModel

from toolfleet.integrations.langchain import FleetMiddleware
from toolfleet.integrations.openai_agents import FleetAgent, FleetTools, collect_decisions
from toolfleet.integrations.pydantic_ai import FleetToolset

PROMPT = "You work for a shop."


class Seen(NamedTuple):
    call_id: str
    text: str
    images: list
    is_error: bool | None


class Driver:
    """After a run: `output`, `waiting` (the fleet's ids), and what the model was last given, as `seen` and `system`."""

    def __init__(self, client, script, *, own_tools=(), context=None, **options):
        self.client, self.own_tools, self.context = client, list(own_tools), context
        self.options = {"allow_writes": True} | options
        self.session = uuid.uuid4().hex
        self.offered, self.seen, self.system = [], [], None
        self.model = self.scripted(script)

    @property
    def links(self):
        return [about.get("auth_url") for about in self.told]


class OpenAIAgents(Driver):
    turn, history = 0, ()

    def scripted(self, script):
        return ScriptedModel(
            [assistant_message(step)]
            if isinstance(step, str)
            else [function_call(tool, arguments, call_id=id) for tool, arguments, id in step]
            for step in script
        )

    def agent(self, **more):
        fleet = FleetTools(self.client, session_id=self.session, turn=self.turn, **self.options)
        tools = [agents.function_tool(tool) for tool in self.own_tools]
        return FleetAgent(name="Support", instructions=PROMPT, model=self.model, tools=tools, fleet=fleet, **more)

    async def say(self, text="Hello"):
        self.turn += 1
        await self._run(self.agent(), [*self.history, {"role": "user", "content": text}], context=self.context)

    async def resume(self):
        agent = self.agent()
        state = await agents.RunState.from_string(agent, self.stored)
        await collect_decisions(state)
        await self._run(agent, state)

    async def approve_in_the_framework(self):
        agent = self.agent()
        state = await agents.RunState.from_string(agent, self.stored)
        for item in state.get_interruptions():
            state.approve(item)
        await self._run(agent, state)

    async def _run(self, agent, input, **more):
        result = await agents.Runner.run(agent, input, **more)
        self.output, self.history, self.waiting = result.final_output, result.to_input_list(), []
        if result.interruptions:
            self.stored = result.to_state().to_string()
            self.told = [dict(reply) for reply in await collect_decisions(result.to_state())]
            self.waiting = [about["id"] for about in self.told]
            assert len(self.waiting) <= len(result.interruptions)  # a call may have ended since the run paused
        self.look()

    def look(self):
        calls = self.model.calls
        self.offered = [{tool.name: tool.params_json_schema for tool in call.tools} for call in calls]
        self.system, self.seen = calls[-1].system_instructions, []
        for item in calls[-1].input:
            if item.get("type") == "function_call_output":
                first, *rest = [{"text": output}] if isinstance(output := item["output"], str) else output
                images = [part["image_url"].removeprefix("data:image/png;base64,") for part in rest]
                self.seen.append(Seen(item["call_id"], first["text"], images, None))


class PydanticAI(Driver):
    stored = b"[]"

    def scripted(self, script):
        script = iter(script)

        def answer(messages, info):
            self.offered.append({tool.name: tool.parameters_json_schema for tool in info.function_tools})
            self.system, self.seen = info.instructions, []
            for part in (part for message in messages for part in message.parts):
                assert not isinstance(part, pai.RetryPromptPart), part
                if isinstance(part, pai.ToolReturnPart):
                    text, *images = part.content if isinstance(part.content, list) else [part.content]
                    self.seen.append(
                        Seen(part.tool_call_id, text, [i.base64 for i in images], part.outcome == "failed")
                    )
            step = next(script)
            return pai.ModelResponse(
                [pai.TextPart(step)] if isinstance(step, str) else [pai.ToolCallPart(*c) for c in step]
            )

        return FunctionModel(answer)

    def agent(self):
        toolset, output = FleetToolset(self.client, **self.options), [str, pai.DeferredToolRequests]
        return pai.Agent(self.model, instructions=PROMPT, tools=self.own_tools, toolsets=[toolset], output_type=output)

    async def say(self, text="Hello"):
        await self._run(text, conversation_id=self.session)

    async def resume(self):
        await self._run(deferred_tool_results=self.requests.build_results(approve_all=True))

    approve_in_the_framework = resume

    async def _run(self, *prompt, **more):
        history = pai.ModelMessagesTypeAdapter.validate_json(self.stored)
        result = await self.agent().run(*prompt, message_history=history, deps=self.context, **more)
        self.output, self.stored, self.waiting = result.output, result.all_messages_json(), []
        if isinstance(result.output, pai.DeferredToolRequests):
            self.output, self.requests = None, result.output
            self.told = [self.requests.metadata[call.tool_call_id] for call in self.requests.approvals]
            self.waiting = [about["id"] for about in self.told]


class LangChain(Driver):
    def scripted(self, script):
        driver, self.saver = self, InMemorySaver()
        self.config = {"configurable": {"thread_id": self.session}}

        class Model(GenericFakeChatModel):
            def bind_tools(self, tools, **_):
                functions = [convert_to_openai_tool(tool)["function"] for tool in tools]
                driver.offered.append({function["name"]: function["parameters"] for function in functions})
                return self

            def _generate(self, messages, *more, **options):
                driver.system = next((m.text for m in messages if isinstance(m, SystemMessage)), None)
                driver.seen = [
                    Seen(m.tool_call_id, m.text, [b["base64"] for b in m.content_blocks[1:]], m.status == "error")
                    for m in messages
                    if isinstance(m, ToolMessage)
                ]
                return super()._generate(messages, *more, **options)

        def message(step):
            if isinstance(step, str):
                return AIMessage(step)
            return AIMessage("", tool_calls=[{"name": tool, "args": args, "id": id} for tool, args, id in step])

        return Model(messages=map(message, json.loads(json.dumps(script))))

    def agent(self):
        middleware = [FleetMiddleware(self.client, **self.options)]
        return create_agent(
            self.model, self.own_tools, system_prompt=PROMPT, middleware=middleware, checkpointer=self.saver
        )

    async def say(self, text="Hello"):
        await self._run({"messages": [text]})

    async def resume(self):
        await self._run(None)

    async def approve_in_the_framework(self):
        await self._run(Command(resume={pause.id: {"decisions": [{"type": "approve"}]} for pause in self.pauses}))

    async def _run(self, input):
        state = await self.agent().ainvoke(input, self.config, context=self.context)
        self.pauses = state.get("__interrupt__", [])
        self.told = [pause.value for pause in self.pauses]
        self.waiting = [about["id"] for about in self.told]
        self.output = None if self.pauses else state["messages"][-1].text
