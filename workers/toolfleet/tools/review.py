"""Finds mistakes in a toolbox that do not keep it from loading."""

from toolfleet.tools.define.ownership import replaced
from toolfleet.tools.define.registry import every_registry
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.toolbox import Toolbox
from toolfleet_contracts.providers.forms import refused_names


def review(toolbox: Toolbox) -> list[str]:
    """The tools that can never run: those hidden by another scope's, or whose credential has no resolver."""
    found = []
    for name in toolbox.names():
        tools = toolbox.registry.candidates(name)
        if catch_all := next((tool for tool in tools if tool.available is None), None):
            found += [
                f"{name} in {_scope(hidden)} is hidden by the newer one in {_scope(catch_all)}, which has no gate; "
                "register that one first, or give it available="
                for hidden in tools[tools.index(catch_all) + 1 :]
            ]
        found += [
            f"{name} needs the credential {credential!r}, which has no resolver; add one with @tools.credential"
            for tool in tools
            for credential in tool.credentials
            if toolbox.registry.resolver(name, tool.scope, credential) is None
        ]
    return found


def doubts(toolbox: Toolbox) -> list[str]:
    """Things that may be intended, but are more often mistakes."""
    family = toolbox.registry.family()
    found = [
        f"a toolbox of {registry.owner.__name__} is not included, so these are not served: "
        + ", ".join(sorted(registry.contents.own))
        for registry in every_registry
        if registry.contents.own and registry not in family and registry.owner and registry.owner not in replaced
    ]
    for tool in toolbox.registry.tools():
        if tool.scope is not None and tool.available is None:
            found.append(f"{tool.name} in {_scope(tool)} has no gate, so every caller gets it; give it available=")
        if tool.listed and not tool.description.strip():
            found.append(f"{tool.name} has no description for a model to read; add a docstring or description=")
        if tool.listed and (names := refused_names(tool.input_schema)):
            found.append(
                f"{tool.name} has arguments whose names Anthropic refuses: {', '.join(map(repr, names))}; "
                "tool_definitions works around that, and frameworks and MCP clients may not"
            )
    return sorted(set(found))


def _scope(tool: Tool) -> str:
    return "the default scope" if tool.scope is None else f"the scope {tool.scope!r}"
