"""The answer to a call of a tool that does not exist. It only names another tool, and never runs it."""

import difflib
import re

from toolfleet.tools import Toolbox
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.app.gates import Gates
from toolfleet.worker.app.listing import is_listed
from toolfleet.worker.others import Others
from toolfleet_contracts import Request

_MOST_CANDIDATES = 10
_LEAST_LIKENESS = 0.75
_LONGEST_NAME = 100


async def unknown_tool(request: Request, toolbox: Toolbox, others: Others, gates: Gates) -> Outcome:
    detail = f"there is no tool named {request.tool!r}"
    elsewhere = others.visible({}, allow_writes=request.allow_writes)
    for name in nearest(request.tool, [*toolbox.names(), *elsewhere]):
        tool = await gates.choose(toolbox.registry.candidates(name))
        if name in elsewhere or (isinstance(tool, Tool) and is_listed(tool, allow_writes=request.allow_writes)):
            return Outcome.refusal("unknown_tool", f"{detail}; did you mean {name!r}?")
    return Outcome.refusal("unknown_tool", detail)


def nearest(asked: str, names: list[str]) -> list[str]:
    """The best first. Models change a name's case, put a namespace before it, or run on into their next token."""
    asked, whole = asked[:_LONGEST_NAME], _bare(asked[:_LONGEST_NAME])
    parts = {_bare(part) for part in re.split(r"[^\w-]+|__", asked)}
    matcher = difflib.SequenceMatcher(b=whole)

    def likeness(name: str) -> float:
        if (bare := _bare(name)) == whole:
            return 3
        if bare in parts:
            return 2 + len(bare) / len(whole or "?") / 2
        matcher.set_seq1(bare)
        is_near = matcher.real_quick_ratio() >= _LEAST_LIKENESS and matcher.quick_ratio() >= _LEAST_LIKENESS
        ratio = matcher.ratio() if is_near else 0
        return max(ratio, _LEAST_LIKENESS) if asked.endswith(f"_{name}") or name.endswith(f"_{asked}") else ratio

    scores = {name: score for name in names if name != asked and (score := likeness(name)) >= _LEAST_LIKENESS}
    return sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_CANDIDATES]


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
