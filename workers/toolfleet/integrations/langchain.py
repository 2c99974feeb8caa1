"""The fleet's tools for LangChain and LangGraph."""

from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any, TypeVar

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from toolfleet.client import Update
from toolfleet.client.requests import CallOptions
from toolfleet.integrations.adapter import Adapter, at_step, refuse_name_clashes, waiting, with_listener
from toolfleet.tools.arguments.reading import read_arguments
from toolfleet_contracts import Reply, ToolCall, ToolDescriptor
from toolfleet_contracts.jsontext import ANY_DEPTH
from toolfleet_contracts.providers import definitions
from toolfleet_contracts.providers.common import field
from toolfleet_contracts.providers.finish import Finish, Permit
from toolfleet_contracts.trust import UNTRUSTED_NOTICE

__all__ = ["FleetMiddleware"]

T = TypeVar("T")

# Each model class has its own name for why a turn ended.
_REASONS = ("finish_reason", "normalized_finish_reason", "stop_reason", "stopReason", "done_reason", "status")


class FleetMiddleware(Adapter[Any], AgentMiddleware[Any, Any]):
    """Use as `create_agent(model, middleware=[FleetMiddleware(client, allow_writes=True)])`, last in the list.

    `per_run` gets the run's `context`.
    """

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], T]) -> T:
        tools = self.fleet_bridge.blocking_client().tools(for_model=True, **self._listing(request))
        return handler(_offer(request, tools))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[T]]
    ) -> T:
        return await handler(_offer(request, await self.fleet_bridge.list_tools(self._listing(request))))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], T]) -> T | ToolMessage:
        if request.tool is not None:
            return handler(request)
        return self._result(request, self.fleet_bridge.send_blocking(*self._call(request)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]
    ) -> T | ToolMessage:
        if request.tool is not None:
            return await handler(request)
        return self._result(request, await self.fleet_bridge.send(*self._call(request)))

    def _listing(self, request: ModelRequest[Any]) -> CallOptions:
        thread = field(request.runtime.execution_info, "thread_id")
        return at_step(self.fleet_bridge.options(request.runtime.context), thread and str(thread), None)

    def _call(self, request: ToolCallRequest) -> tuple[ToolCall, Permit, CallOptions, int]:
        asked, task = request.tool_call, request.runtime.execution_info
        assert task is not None
        step, position = _origin(request) or (task.task_id, 0)
        options = at_step(self.fleet_bridge.options(request.runtime.context), str(task.thread_id or task.task_id), step)
        options = with_listener(options, _to_the_stream(request))
        return ToolCall(asked["name"], asked["args"], call_id=asked["id"]), _permit(request), options, position

    def _result(self, request: ToolCallRequest, reply: Reply) -> ToolMessage:
        # A resume runs this task from its start, so the fleet has just been asked again. `interrupt` returns once for
        # each earlier resume and then raises: no value that it returns is a decision.
        while self.fleet_bridge.pauses_for(reply):
            interrupt(waiting(reply))
        shown = self.fleet_bridge.shown(reply)
        images = [{"type": "image", "base64": image.data, "mime_type": image.media_type} for image in shown.images]
        return ToolMessage(
            [{"type": "text", "text": shown.text}, *images] if images else shown.text,
            tool_call_id=request.tool_call["id"] or "",
            name=request.tool_call["name"],
            status="error" if shown.is_error else "success",
        )


def _to_the_stream(request: ToolCallRequest) -> Callable[[Update], None]:
    """The writer never blocks, in any thread, but it finds its graph through this task's context variables."""
    context, write = copy_context(), request.runtime.stream_writer
    about = {"type": "toolfleet_update", "tool": request.tool_call["name"], "tool_call_id": request.tool_call["id"]}
    return lambda update: context.run(write, about | update.model_dump())


def _offer(request: ModelRequest[Any], tools: list[ToolDescriptor]) -> ModelRequest[Any]:
    refuse_name_clashes(tools, [field(tool, "name") for tool in request.tools])
    system = request.system_message or SystemMessage("")
    content: str | list[Any]
    if isinstance(system.content, str):
        content = f"{system.content}\n\n{UNTRUSTED_NOTICE}".lstrip()
    else:
        content = [*system.content, {"type": "text", "text": UNTRUSTED_NOTICE}]
    system = system.model_copy(update={"content": content})
    # Every model class reads this format. It would also pass `strict` on to providers with other rules for it.
    offered = definitions("openai", (tool.model_copy(update={"strict": False}) for tool in tools))
    return request.override(tools=[*request.tools, *offered], system_message=system)


def _turns(request: ToolCallRequest) -> list[AIMessage]:
    messages = request.state if isinstance(request.state, list) else field(request.state, "messages") or ()
    return [message for message in messages if isinstance(message, AIMessage)]


def _permit(request: ToolCallRequest) -> Permit:
    """LangChain completes the JSON of a streamed call, so its `args` never show that it was cut off."""
    if not (turns := _turns(request)):
        return Permit.RUN
    turn, id = turns[-1], request.tool_call["id"]
    about = turn.response_metadata
    finish = Finish.of(
        *map(about.get, _REASONS),
        field(about.get("incomplete_details"), "reason"),
        "refusal" if turn.additional_kwargs.get("refusal") else None,
    )
    is_last = all(call["id"] != id for call in turn.tool_calls) or turn.tool_calls[-1]["id"] == id
    is_partial = any(read_arguments(text, ANY_DEPTH).value is None for text in _as_written(turn, id))
    return finish.permit(is_last=is_last, is_partial=is_partial)


def _as_written(turn: AIMessage, id: str | None) -> list[str]:
    """The text of a call's arguments, from the places where some model classes keep it."""
    kept = [
        *(turn.additional_kwargs.get("tool_calls") or ()),
        *getattr(turn, "tool_call_chunks", ()),
        *(block for block in turn.content if isinstance(block, dict)),
    ]
    ours = (field(item, "function") or item for item in kept if id and field(item, "call_id", "id") == id)
    return [text for item in ours if isinstance(text := field(item, "partial_json", "arguments", "args", "input"), str)]


def _origin(request: ToolCallRequest) -> tuple[str, int] | None:
    """The model's message and the call's place in it. A task's id would change with any `update_state` in a pause."""
    turns = _turns(request)
    if not turns or request.tool_call not in turns[-1].tool_calls:
        return None
    # The count too, because a cache or a server may give two messages one id.
    return f"{len(turns)}.{turns[-1].id}", turns[-1].tool_calls.index(request.tool_call)
