"""What a caller is told of a tool."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from toolfleet_contracts.status import STATUS_TOOL
from toolfleet_contracts.stored import FETCH_TOOL, READ_TOOL
from toolfleet_contracts.words import Effect

CATALOG_TOOL = "toolfleet_tools"
BUILT_IN_TOOLS = (CATALOG_TOOL, STATUS_TOOL, READ_TOOL, FETCH_TOOL)


class ToolDescriptor(BaseModel):
    """A tool as MCP describes one, with its effect and version."""

    model_config = ConfigDict(
        strict=True, frozen=True, use_attribute_docstrings=True, validate_by_name=True, serialize_by_alias=True
    )

    name: str
    description: str
    input_schema: dict[str, Any] = Field(alias="inputSchema")
    output_schema: dict[str, Any] | None = Field(None, alias="outputSchema")
    """Of a reply's `content`, when the tool declares one."""
    effect: Effect
    idempotent: bool = False
    strict: bool = False
    """Whether `inputSchema` is meant for a provider's strict mode, and can be put in that form."""
    has_secrets: bool = Field(True, alias="hasSecrets")
    """Whether any argument is marked secret. Assume so when absent."""
    version: str
    """A hash of the other fields."""
