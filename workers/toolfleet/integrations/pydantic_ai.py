"""The fleet's tools for pydantic-ai."""

import asyncio
import base64
from dataclasses import dataclass
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CustomEvent,
    ModelResponse,
    RunContext,
    ToolDefinition,
    ToolFailed,
)
from pydantic_ai.messages import TextPart, ToolCallPart
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from toolfleet.client.requests import CallOptions
from toolfleet.integrations.adapter import Adapter, as_object, as_sent, at_step, waiting, with_listener
from toolfleet.integrations.relay import Relay
from toolfleet_contracts import ToolCall, ToolDescriptor
from toolfleet_contracts.providers.finish import Finish, Permit
from toolfleet_contracts.providers.forms import anthropic_schema, for_openai, plain_schema, warn_of_count
from toolfleet_contracts.trust import UNTRUSTED_NOTICE

__all__ = ["FleetToolset", "FleetUpdateEvent"]

_OPENAI = ("openai", "azure")


@dataclass(kw_only=True)
class FleetUpdateEvent(CustomEvent, name="toolfleet_update"):
    """A running call's progress and output, with the fields of an `Update`. Its text is untrusted."""

    id: str
    attempt: int
    seq: int
    done: int | float | None = None
    total: int | float | None = None
    message: str | None = None
    output: str = ""


class FleetToolset(Adapter[RunContext[Any]], AbstractToolset[Any]):
    """Use as `Agent(model, toolsets=[FleetToolset(client, allow_writes=True)])`."""

    @property
    def id(self) -> str | None:
        return None

    async def get_instructions(self, ctx: RunContext[Any]) -> str:
        return UNTRUSTED_NOTICE

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.fleet_bridge.list_tools(self._options_now(ctx))
        if ctx.model.system in _OPENAI:
            warn_of_count(len(tools))
        return {tool.name: self._tool(tool, ctx.model.system) for tool in tools}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call = ToolCall(name, as_sent(tool_args), call_id=ctx.tool_call_id)
        relay, loop = Relay(), asyncio.get_running_loop()
        options = with_listener(self._options_now(ctx), lambda update: loop.call_soon_threadsafe(relay.put, update))
        async with relay.to(lambda update: ctx.emit(FleetUpdateEvent(**dict(update)))):
            reply = await self.fleet_bridge.send(call, _permit(ctx), options)
        if self.fleet_bridge.pauses_for(reply):
            # Not CallDeferred: the application would then hand the model a result, and could forget to wrap it.
            raise ApprovalRequired(waiting(reply))
        shown = self.fleet_bridge.shown(reply)
        if shown.is_error:
            raise ToolFailed(shown.text)  # ModelRetry would tell the model to call again
        images = [BinaryContent(base64.b64decode(image.data), media_type=image.media_type) for image in shown.images]
        return [shown.text, *images] if images else shown.text

    def _options_now(self, ctx: RunContext[Any]) -> CallOptions:
        # A resume is a new run, so neither run_id nor run_step would name the same turn again.
        responses = sum(isinstance(message, ModelResponse) for message in ctx.messages)
        return at_step(
            CallOptions(user_id=ctx.user_id) | self.fleet_bridge.options(ctx), ctx.conversation_id, responses
        )

    def _tool(self, tool: ToolDescriptor, api: str) -> ToolsetTool[Any]:
        # Strict mode is left to the framework, which knows the model: ours is OpenAI's alone.
        definition = ToolDefinition(
            name=tool.name,
            description=tool.description or None,
            parameters_json_schema=_schema(tool, api),
            strict=None if tool.strict else False,
        )
        return ToolsetTool(toolset=self, tool_def=definition, max_retries=1, args_validator=_LeftToTheFleet())


def _schema(tool: ToolDescriptor, api: str) -> dict[str, Any]:
    if api in ("anthropic", "bedrock"):
        return anthropic_schema(tool)
    return for_openai(plain_schema(tool)) if api in _OPENAI else plain_schema(tool)


def _permit(ctx: RunContext[Any]) -> Permit:
    response = next((message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None)
    if response is None:
        return Permit.RUN
    # The provider's own word too: the framework has none for a reason that it does not know.
    finish = Finish.of(response.finish_reason, (response.provider_details or {}).get("finish_reason"), response.state)
    written = [p for p in response.parts if isinstance(p, ToolCallPart) or (isinstance(p, TextPart) and p.content)]
    return finish.permit(is_last=any(getattr(part, "tool_call_id", None) == ctx.tool_call_id for part in written[-1:]))


class _LeftToTheFleet:
    """Leaves validation to the fleet, since pydantic-ai ends the run when arguments are refused twice."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> dict[str, Any]:
        return as_object(input if isinstance(input, str) else input.decode())

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input
