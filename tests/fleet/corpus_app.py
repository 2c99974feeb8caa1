"""Tools that return the results recorded in the corpus."""

import json
import os
from pathlib import Path

from tests.support import journal
from toolfleet import Toolbox, ToolError

tools = Toolbox()
_lines = Path(os.environ["TOOLFLEET_CORPUS"], "tau-airline-calls.jsonl").read_text(encoding="utf-8").splitlines()
_rows = [json.loads(line) for line in _lines]


def _add(name, writes):
    async def handle(ctx, arguments):
        step, row = journal.begin(ctx, name, "guarded" if writes else "read"), _rows[ctx.context["line"]]
        assert arguments == json.loads(row["tool_call"]["function"]["arguments"])
        if row["result"].startswith("Error"):
            step("no_effect")
            raise ToolError(row["result"])
        if writes:
            step("effect")
        return row["result"]

    tools.add(name, handle, {"type": "object"}, description="As recorded.", effect="write" if writes else "read")


for _name, _writes in {(row["tool_call"]["function"]["name"], row["writes"]) for row in _rows}:
    _add(_name, _writes)
