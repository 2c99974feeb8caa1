"""MCP's official example servers, from npm."""

from pathlib import Path

from scripts.npm import installed


def server(name: str) -> list[str]:
    """The command that runs `filesystem`, `memory` or `everything` over stdio."""
    node, modules = installed(Path(__file__).parent)
    return [str(node), str(modules / f"@modelcontextprotocol/server-{name}/dist/index.js")]
