"""The trial of how many updates a handler sends when it reports all the time."""

import contextlib

import orjson

from benchmarks import topics
from benchmarks.contenders import TOOLFLEET
from benchmarks.figures import BenchError, Figures
from benchmarks.rig import Rig
from benchmarks.workloads import REPORTS, REPORTS_A_SECOND


async def constant_reports(rig: Rig) -> Figures:
    """Updates a second on the reply topic, over one call. None of its output may be missing."""
    async with rig.trial("noop", 1) as trial:
        await topics.fill(trial, lambda n: topics.request(n, tool="report", keep=True, progress=True))
        updates = []
        with rig.workers(TOOLFLEET, trial):
            async with contextlib.aclosing(topics.read(trial, "replies")) as replies:
                while not (reply := orjson.loads(await anext(replies)))["final"]:
                    updates.append(reply["progress"])
        if not reply["ok"]:
            raise BenchError(f"a wrong answer: {reply}")
        if "".join(update["output"] for update in updates) != "." * REPORTS or updates[-1]["done"] != REPORTS:
            raise BenchError("the updates lack some of what the handler reported")
        seconds = reply["duration_ms"] / 1000
        if REPORTS / seconds < 0.9 * REPORTS_A_SECOND:
            raise BenchError(f"the handler reported only {REPORTS / seconds:,.0f} times a second")
    return {"updates": len(updates) / seconds, "reports": REPORTS / seconds}
