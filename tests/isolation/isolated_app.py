from tests.support.app import add_scripted
from toolfleet import Toolbox

tools = Toolbox(providers=())
add_scripted(tools, "read", "read")


@tools.tool(effect="read", isolation="process", processes=1)
def apart() -> str:
    return "ran"
