"""A server's answers, mended before the SDK checks them: it refuses a whole answer for one fault. No I/O."""

from typing import Any

from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from toolfleet.integrations.mcp.mount_schemas import is_usable, standard, with_object_root
from toolfleet_contracts import jsontext

Json = dict[str, Any]

_NEEDS_TASKS = "it can be called only as an MCP task, which a mount does not support"


def mended_page(page: Json, version: str) -> tuple[Json, dict[str, str]]:
    """A page of tools with those that can be served, and for each of the others its name and why not."""
    if not isinstance(page.get("tools"), list):
        return page, {}
    kept, skipped = [], {}
    for listed in page["tools"]:
        tool, problem = _mended_tool(listed, page, version) if isinstance(listed, dict) else ({}, "it is no object")
        if problem:
            skipped[str(tool.get("name"))] = problem
        else:
            kept.append(tool)
    return page | {"tools": kept}, skipped


def _mended_tool(tool: Json, page: Json, version: str) -> tuple[Json, str | None]:
    def faults() -> dict[Any, str]:
        found = _faults("tools/list", version, page | {"tools": [tool]})
        return {at[2]: f"{'.'.join(map(str, at[2:]))}: {why}" for at, why in found if at[:2] == ("tools", 0) and at[2:]}

    if isinstance(execution := tool.get("execution"), dict) and execution.get("taskSupport") == "required":
        return tool, _NEEDS_TASKS
    tool = tool | {"inputSchema": with_object_root(standard(tool.get("inputSchema")))}
    if is_usable(output := standard(tool.pop("outputSchema", None))):
        tool["outputSchema"] = output
        if "outputSchema" in faults():
            tool["outputSchema"] = with_object_root(output)
    for name, why in faults().items():
        if name in ("name", "inputSchema"):
            return tool, why
        tool.pop(name, None)  # the rest only describes the tool, and hints that are left out have cautious defaults
    return tool, None


def mended_result(result: Json, version: str) -> Json:
    """A call's result in which what is not MCP has become text, so that a done call is not taken for unknown."""
    is_final = result.get("resultType", "complete") == "complete" and "task" not in result
    if not is_final or not _faults("tools/call", version, result):
        return result
    rest = dict(result)
    content, structured = rest.pop("content", None), rest.pop("structuredContent", None)
    content = rest.pop("toolResult", None) if content is None else content  # its name before 2024-11-05
    if not isinstance(content, list | dict | str | None):
        return result
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    rest = {name: value for name, value in rest.items() if value is not None}
    blocks = [_text(b) if _faults("tools/call", version, rest | {"content": [b]}) else b for b in blocks]
    if isinstance(structured, dict):
        rest["structuredContent"] = structured
    elif structured is not None and _text(structured) not in blocks:
        blocks.append(_text(structured))
    return rest | {"content": blocks}


def _text(value: Any) -> Json:
    return {"type": "text", "text": value if isinstance(value, str) else jsontext.dumps(value).decode()}


def _faults(method: str, version: str, answer: Json) -> list[tuple[tuple[int | str, ...], str]]:
    try:
        validate_server_result(method, version, answer)
    except ValidationError as error:
        return [(problem["loc"], problem["msg"]) for problem in error.errors()]
    return []
