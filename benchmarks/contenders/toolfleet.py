"""A `write` tool on a toolfleet worker."""

import subprocess
import sys
from pathlib import Path

import orjson

from benchmarks import topics
from benchmarks.trial import PARTITIONS, Trial
from benchmarks.workloads import WORKLOADS
from toolfleet import Toolbox

trial = Trial.current()
workload = WORKLOADS[trial.workload]
tools = Toolbox()


@tools.tool(effect="write")
async def work(n: int) -> int:
    """Run the workload."""
    return await workload(n)


async def fill() -> None:
    program = Path(sys.executable).with_name("toolfleet")
    subprocess.run([program, "topics", "create", "--partitions", str(PARTITIONS)], check=True)
    await topics.fill(trial, (orjson.dumps(topics.request(n)) for n in range(trial.calls)))


async def verify() -> None:
    replies = [orjson.loads(value) for value in await topics.read(trial, "replies")]
    if wrong := [reply for reply in replies if not reply["ok"] or reply["id"] != f"call-{reply['content']}"]:
        sys.exit(f"{len(wrong)} replies are wrong, such as {wrong[0]}")
    trial.expect_each_call_once("a reply", (reply["content"] for reply in replies))
    entries = [orjson.loads(value) for value in await topics.read(trial, "audit")]
    for phase in ("proposed", "outcome"):
        numbers = (int(entry["id"].removeprefix("call-")) for entry in entries if entry["phase"] == phase)
        trial.expect_each_call_once(f"an audit entry of phase {phase}", numbers)
