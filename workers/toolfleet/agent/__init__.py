"""The orchestrator's side: a model's turn on the fleet, structured output, and an agent loop with memory."""

from toolfleet.agent.actions import Action
from toolfleet.agent.conversation import Conversation
from toolfleet.agent.loop import Agent
from toolfleet.agent.memory import Memory, SQLiteMemory
from toolfleet.agent.models import AnthropicModel, ModelError, OpenAIModel
from toolfleet.agent.result import AgentError, AgentResult
from toolfleet.agent.structured import Attempt, Structured, StructuredOutputError, structured_output
from toolfleet.agent.turns import ToolResults, run_tool_calls, tool_definitions

__all__ = [
    "Action",
    "Agent",
    "AgentError",
    "AgentResult",
    "AnthropicModel",
    "Attempt",
    "Conversation",
    "Memory",
    "ModelError",
    "OpenAIModel",
    "SQLiteMemory",
    "Structured",
    "StructuredOutputError",
    "ToolResults",
    "run_tool_calls",
    "structured_output",
    "tool_definitions",
]
