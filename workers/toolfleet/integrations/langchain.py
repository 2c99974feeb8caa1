"""The fleet's tools for LangChain and LangGraph."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from toolfleet.client.requests import CallOptions
from toolfleet.integrations.adapter import Adapter, at_step, refuse_twins, waiting
from toolfleet_contracts import Reply, ToolCall, ToolDescriptor
from toolfleet_contracts.providers import definitions
from toolfleet_contracts.providers.common import Shown, field
from toolfleet_contracts.trust import UNTRUSTED_NOTICE

__all__ = ["FleetMiddleware"]

T = TypeVar("T")


class FleetMiddleware(Adapter[Any], AgentMiddleware[Any, Any]):
    """Use as `create_agent(model, middleware=[FleetMiddleware(client, allow_writes=True)])`, last in the list.

    `per_run` gets the run's `context`.
    """

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], T]) -> T:
        return handler(_offer(request, self.fleet_bridge.blocking_client().tools(**self._listing(request))))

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

    def _call(self, request: ToolCallRequest) -> tuple[ToolCall, CallOptions, int]:
        asked, task = request.tool_call, request.runtime.execution_info
        assert task is not None
        step, position = _origin(request) or (task.task_id, 0)
        options = at_step(self.fleet_bridge.options(request.runtime.context), str(task.thread_id or task.task_id), step)
        return ToolCall(asked["name"], asked["args"], call_id=asked["id"]), options, position

    def _result(self, request: ToolCallRequest, reply: Reply) -> ToolMessage:
        # A resume runs this task from its start, so the fleet has just been asked again. `interrupt` returns once for
        # each earlier resume and then raises: no value that it returns is a decision.
        while self.fleet_bridge.pauses_for(reply):
            interrupt(waiting(reply))
        shown = Shown.of(reply)
        images = [{"type": "image", "base64": image.data, "mime_type": image.media_type} for image in shown.images]
        return ToolMessage(
            [{"type": "text", "text": shown.text}, *images] if images else shown.text,
            tool_call_id=request.tool_call["id"] or "",
            name=request.tool_call["name"],
            status="error" if shown.is_error else "success",
        )


def _offer(request: ModelRequest[Any], tools: list[ToolDescriptor]) -> ModelRequest[Any]:
    refuse_twins(tools, [field(tool, "name") for tool in request.tools])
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


def _origin(request: ToolCallRequest) -> tuple[str, int] | None:
    """The model's message and the call's place in it. A task's id would change with any `update_state` in a pause."""
    messages = request.state if isinstance(request.state, list) else field(request.state, "messages") or ()
    turns = [message for message in messages if isinstance(message, AIMessage)]
    if not turns or request.tool_call not in turns[-1].tool_calls:
        return None
    # The count too, because a cache or a server may give two messages one id.
    return f"{len(turns)}.{turns[-1].id}", turns[-1].tool_calls.index(request.tool_call)
