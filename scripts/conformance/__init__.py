"""MCP's conformance suite, from npm."""

from pathlib import Path

from scripts.npm import installed


def conformance() -> list[str]:
    """The command that runs the suite."""
    node, modules = installed(Path(__file__).parent)
    return [str(node), str(modules / "@modelcontextprotocol/conformance/dist/index.js")]
