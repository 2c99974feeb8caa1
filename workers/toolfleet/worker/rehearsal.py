"""Screens a call as a worker would, with no servers, and says what would become of it."""

from typing import Any

from toolfleet.broker import Record
from toolfleet.policy.rules import Step
from toolfleet.settings import Settings
from toolfleet.tools import Toolbox
from toolfleet.tools.runner import Runner
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.policy_file import PolicyFile
from toolfleet.worker.policy_function import load_function
from toolfleet.worker.screening import Screening
from toolfleet_contracts import Request


async def rehearse(request: Request, toolbox: Toolbox, policy: PolicyFile, settings: Settings) -> dict[str, Any]:
    call = Delivery(Record(topic="", partition=0, offset=0, timestamp=-1, key=None, value=b"", headers=()), request)
    runner = Runner(max_threads=1)
    steps: list[Step] = []
    try:
        screening = Screening(toolbox, runner, None, policy, settings.max_depth, load_function(settings))
        refusal = await screening.refusal(call, steps)
    finally:
        await runner.close()
    return {
        "action": "block" if refusal else f"ask_{call.needs}" if call.needs else "allow",
        "error": refusal.error if refusal else None,
        "reason": refusal.detail if refusal else call.policy_reason,
        "steps": [
            {"source": s.source, "action": s.verdict and s.verdict.action, "result": s.result, "why": s.why}
            for s in steps
        ],
    }
