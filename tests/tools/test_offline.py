"""`testing.run` is the worker's own path, in a process whose logging is the user's."""

import asyncio
import subprocess
import sys
import time

from toolfleet import Toolbox, ToolContext, ToolError, testing


async def test_an_idempotent_write_that_times_out_and_then_fails_cleanly_is_unknown():
    tools = Toolbox()

    @tools.tool(effect="write", idempotent=True, timeout=0.05, retries=1, retry_delay=0.01)
    async def upsert(ctx: ToolContext) -> None:
        """Hang, then refuse."""
        if ctx.attempt == 1:
            await asyncio.Event().wait()
        raise ToolError("no")

    reply = await testing.run(tools, "upsert", allow_writes=True)
    assert (reply.error, reply.retryable) == ("outcome_unknown", True)


async def test_a_hook_gets_its_time_again_if_the_worker_stood_still_through_it():
    tools = Toolbox()

    async def check():
        asyncio.get_running_loop().call_soon(time.sleep, 1)  # somebody else blocks the loop
        for _ in range(10):
            await asyncio.sleep(0)

    @tools.tool(effect="read", timeout=0.5, check=check)
    async def look() -> int:
        """Look."""
        return 1

    assert (await testing.run(tools, "look")).content == 1


APP = """
import asyncio, os
from typing import Annotated
from pydantic import AfterValidator
from toolfleet import Toolbox, testing
from toolfleet.policy import Verdict

tools = Toolbox()

def fail(key):
    copy = key
    raise RuntimeError(f"bad key {copy}")

def decide(call):
    if call.tool == "function":
        fail(call.arguments["key"])
    if call.tool in ("block", "ask_user"):
        return Verdict(call.tool, f"because of {call.arguments['key']}")

def validator(key: Annotated[str, AfterValidator(fail)]): ...
def handler(key: str): fail(key)
def other(key: str): ...

for name, function, options in [
    ("handler", handler, {}), ("validator", validator, {}), ("check", other, {"check": fail}),
    ("exclusive", other, {"exclusive": lambda arguments: fail(arguments["key"])}),
    ("refusal", other, {"check": lambda key: f"not {key}"}),
    ("function", other, {}), ("block", other, {}), ("ask_user", other, {}),
]:
    tools.tool(name, effect="read", secret="key", description="A tool.", **options)(function)

async def main():
    for name in tools.names():
        print(await testing.run(tools, name, {"key": os.environ["KEY"]}, settings={"policy_function": "app:decide"}))
"""


def test_no_secret_reaches_the_terminal_or_a_reply_whichever_function_fails(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    command = [sys.executable, "-W", "error", "-c", "import app, asyncio; asyncio.run(app.main())"]
    run = subprocess.run(command, cwd=tmp_path, env={"KEY": "canary-1234"}, capture_output=True, text=True, check=True)
    shown = run.stdout + run.stderr
    assert "canary" not in shown
    assert (shown.count("bad key [redacted]"), shown.count("because of [redacted]")) == (5, 2)
