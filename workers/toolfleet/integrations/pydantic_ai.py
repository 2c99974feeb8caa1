"""The fleet's tools for pydantic-ai."""

import base64
from typing import Any

from pydantic_ai import ApprovalRequired, BinaryContent, ModelResponse, RunContext, ToolDefinition, ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from toolfleet.client.requests import CallOptions
from toolfleet.integrations.adapter import Adapter, as_object, as_sent, at_step, waiting
from toolfleet_contracts import ToolCall, ToolDescriptor
from toolfleet_contracts.providers.common import Shown, plain_schema
from toolfleet_contracts.trust import UNTRUSTED_NOTICE

__all__ = ["FleetToolset"]


class FleetToolset(Adapter[RunContext[Any]], AbstractToolset[Any]):
    """Use as `Agent(model, toolsets=[FleetToolset(client, allow_writes=True)])`."""

    @property
    def id(self) -> str | None:
        return None

    async def get_instructions(self, ctx: RunContext[Any]) -> str:
        return UNTRUSTED_NOTICE

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {tool.name: self._tool(tool) for tool in await self.fleet_bridge.list_tools(self._options_now(ctx))}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        reply = await self.fleet_bridge.send(
            ToolCall(name, as_sent(tool_args), call_id=ctx.tool_call_id), self._options_now(ctx)
        )
        if self.fleet_bridge.pauses_for(reply):
            # Not CallDeferred: the application would then hand the model a result, and could forget to wrap it.
            raise ApprovalRequired(waiting(reply))
        shown = Shown.of(reply)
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

    def _tool(self, tool: ToolDescriptor) -> ToolsetTool[Any]:
        # Strict mode is left to the framework, which knows the model: ours is OpenAI's alone.
        definition = ToolDefinition(
            name=tool.name,
            description=tool.description or None,
            parameters_json_schema=plain_schema(tool),
            strict=None if tool.strict else False,
        )
        return ToolsetTool(toolset=self, tool_def=definition, max_retries=1, args_validator=_LeftToTheFleet())


class _LeftToTheFleet:
    """Refuses nothing, since a second refusal here would end the run."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> dict[str, Any]:
        return as_object(input if isinstance(input, str) else input.decode())

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input
