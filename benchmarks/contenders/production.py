"""The tool and the policy function of the production workload."""

from toolfleet import Toolbox
from toolfleet.policy import ProposedCall, Verdict

tools = Toolbox()
checked: set[int] = set()
judged: set[int] = set()


def not_negative(n: int) -> bool:
    checked.add(n)
    return n >= 0


async def decide(call: ProposedCall) -> Verdict | None:
    judged.add(call.arguments["n"])
    return Verdict("block", "this tenant is suspended") if call.tenant == "suspended" else None


@tools.tool(effect="write", check=not_negative)
async def work(n: int) -> int:
    """Do nothing. An ok reply proves that the check and the policy function have both seen the call."""
    if n not in checked or n not in judged:
        raise RuntimeError("the check or the policy function was not called")
    return n
