"""Defining tools, validating their arguments, and running their handlers."""

from toolfleet.tools.context import ToolContext
from toolfleet.tools.errors import AuthRequired, ToolError
from toolfleet.tools.output import ToolOutput
from toolfleet.tools.toolbox import Toolbox

__all__ = ["AuthRequired", "ToolContext", "ToolError", "ToolOutput", "Toolbox"]
