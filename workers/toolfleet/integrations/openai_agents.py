"""The fleet's tools for the OpenAI Agents SDK."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    ModelResponse,
    RunContextWrapper,
    RunState,
    Tool,
    ToolApprovalItem,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from toolfleet.errors import UsageError
from toolfleet.integrations.adapter import Adapter, as_object, as_sent, at_step, refuse_name_clashes
from toolfleet.integrations.openai_agents_finish import permits_of, watched
from toolfleet_contracts import Reply, ToolCall, ToolDescriptor, jsontext
from toolfleet_contracts.providers import read_turn
from toolfleet_contracts.providers.common import data_url
from toolfleet_contracts.providers.finish import Permit
from toolfleet_contracts.providers.forms import openai_schema, warn_of_count
from toolfleet_contracts.trust import UNTRUSTED_NOTICE

__all__ = ["FleetAgent", "FleetTools", "collect_decisions"]

Context = TypeVar("Context")


class FleetTools(Adapter[Any]):
    """A FleetAgent's way to the fleet. `per_run` gets the run's `context`.

    Needs `session_id` and `turn`, which name one `Runner.run` and its resumes: the SDK gives a run no lasting name.
    """


@dataclass
class FleetAgent(Agent[Context]):
    """An Agent that also has the fleet's tools: `FleetAgent(name="Support", fleet=FleetTools(client, ...))`."""

    fleet: FleetTools = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        self.fleet_offers = _Offers()
        self.model = watched(self.model)
        self.hooks = _Hooks(self.hooks.own if isinstance(self.hooks, _Hooks) else self.hooks)

    async def get_system_prompt(self, run_context: RunContextWrapper[Context]) -> str:
        return f"{await super().get_system_prompt(run_context) or ''}\n\n{UNTRUSTED_NOTICE}".lstrip()

    async def get_all_tools(self, run_context: RunContextWrapper[Context]) -> list[Tool]:
        options = self.fleet.fleet_bridge.options(run_context.context)
        if not options.get("session_id") or options.get("turn") is None:
            raise UsageError("give FleetTools a session_id and a turn: they keep a resumed run from repeating a call")
        own, tools = await super().get_all_tools(run_context), await self.fleet.fleet_bridge.list_tools(options)
        refuse_name_clashes(tools, [tool.name for tool in own])
        warn_of_count(len(own) + len(tools))
        offers = self.fleet_offers.by_run[run_context] = {tool.name: _Offer(self, tool) for tool in tools}
        self.fleet_offers.names.update(offers)
        return [*own, *(offer.tool for offer in offers.values())]


async def collect_decisions(state: RunState[Any, Any]) -> list[Reply]:
    """Ask the fleet about a paused run's calls, and let those that have ended go on. Returns the others' replies."""
    context = state._context  # noqa: SLF001 - the SDK has no public way to a stored run's context
    assert context is not None

    async def collect(item: ToolApprovalItem) -> Reply | None:
        agent, name = item.agent, item.name or ""
        if not isinstance(agent, FleetAgent) or name not in agent.fleet_offers.names or item.call_id is None:
            return None
        reply = await _ask(agent, context, name, as_object(item.arguments or ""), item.call_id, _stored(item.raw_item))
        if not reply.final:
            return reply
        state.approve(item)  # a denied call too: this only lets the model read how it ended
        return None

    return [reply for reply in await asyncio.gather(*map(collect, state.get_interruptions())) if reply]


def _stored(call: object) -> Permit:
    """A call's permit in a resumed run, where only the call itself is left of the model's turn."""
    return Permit.CUT_OFF if call is not None and read_turn("openai-responses", [call]).cut_off else Permit.RUN


async def _ask(
    agent: FleetAgent[Any],
    run: RunContextWrapper[Any],
    tool: str,
    arguments: dict[str, Any],
    call_id: str,
    permit: Permit,
) -> Reply:
    bridge = agent.fleet.fleet_bridge
    # The SDK holds call ids unique within a run, but an agent that serves as a tool has a run of its own.
    options = at_step(bridge.options(run.context), None, agent.name)
    return await bridge.send(ToolCall(tool, as_sent(arguments), call_id=call_id), permit, options)


class _Offers:
    """The fleet's tools that one agent has offered its model: in any run, and in the latest turn of each."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.by_run: WeakKeyDictionary[RunContextWrapper[Any], dict[str, _Offer]] = WeakKeyDictionary()


class _Offer:
    """One tool, for one turn of one run.

    The SDK can pause only before it invokes a tool, and only the fleet's answer says whether to. So a call is sent when
    the SDK asks about approval, and its reply is kept for the invocation.
    """

    def __init__(self, agent: FleetAgent[Any], tool: ToolDescriptor) -> None:
        self._agent = agent
        self._replies: dict[str, Reply] = {}
        self._permits: dict[str, Permit] = {}
        self._texts: dict[str, str] = {}
        self.tool = FunctionTool(
            tool.name,
            tool.description,
            openai_schema(tool),
            self._invoke,
            strict_json_schema=tool.strict,
            needs_approval=self._waits,
        )

    async def look_ahead(
        self, run: RunContextWrapper[Any], calls: list[ResponseFunctionToolCall], permits: dict[str, Permit]
    ) -> None:
        self._permits = permits
        self._texts = {call.call_id: call.arguments for call in calls}
        # For arguments that are no JSON object, even blank ones, the SDK would pause without asking.
        if not all(_is_object(call.arguments) for call in calls):
            waits = await asyncio.gather(*(self._waits(run, as_object(c.arguments), c.call_id) for c in calls))
            self.tool.needs_approval = any(waits)

    async def _waits(self, run: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        if call_id in self._texts:  # the SDK's own reading rounds long numbers
            arguments = as_object(self._texts[call_id])
        reply = await _ask(self._agent, run, self.tool.name, arguments, call_id, self._permits.get(call_id, Permit.RUN))
        if self._agent.fleet.fleet_bridge.pauses_for(reply):
            return True
        self._replies[call_id] = reply
        return False

    async def _invoke(self, run: ToolContext[Any], text: str) -> Any:
        id = run.tool_call_id
        if (reply := self._replies.pop(id, None)) is None:
            permit = self._permits.get(id) or _stored(run.tool_call)
            reply = await _ask(self._agent, run, self.tool.name, as_object(text), id, permit)
        shown = self._agent.fleet.fleet_bridge.shown(reply)
        images = [ToolOutputImage(image_url=data_url(image)) for image in shown.images]
        return [ToolOutputText(text=shown.text), *images] if images else shown.text


class _Hooks(AgentHooks[Any]):
    """Runs the agent's own hooks, then shows each tool the model's raw calls, which the SDK would give it too late."""

    def __init__(self, own: AgentHooks[Any] | None) -> None:
        self.own = own
        for name in dir(AgentHooks) if own else ():
            if name.startswith("on_") and name != "on_llm_end":
                setattr(self, name, getattr(own, name))

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        if self.own:
            await self.own.on_llm_end(context, agent, response)
        offers = agent.fleet_offers.by_run.get(context, {}) if isinstance(agent, FleetAgent) else {}
        calls = [item for item in response.output if isinstance(item, ResponseFunctionToolCall)]
        called = offers.keys() & {call.name for call in calls}
        permits = permits_of(agent, response)
        await asyncio.gather(
            *(offers[name].look_ahead(context, [c for c in calls if c.name == name], permits) for name in called)
        )


def _is_object(text: str) -> bool:
    try:
        return isinstance(jsontext.loads(text), dict)
    except jsontext.JsonError:
        return False
