"""Tools that are careless with their secrets."""

import logging
import threading

import structlog
from pydantic import BaseModel, SecretStr

from toolfleet import Toolbox, ToolError, ToolOutput

tools = Toolbox()


class Card(BaseModel):
    holder: str
    number: str


@tools.tool(effect="write", secret=["password", "/cards/number"])
def login(user: str, password: str = "", cards: list[Card] | None = None, then: str = "return"):
    logging.getLogger("app").warning("signing in with %r and %s", password, cards)
    structlog.get_logger().warning("signing in", form={"password": password})
    thread = threading.Thread(target=logging.warning, args=("from a thread: %s", password))
    thread.start()
    thread.join()
    if then == "raise":
        raise RuntimeError(f"refused {password!r}")
    if then == "fail":
        raise ToolError(f"no answer to {password}") from OSError(password)
    effect = {"type": "session", "resource": f"{user}:{password}", "reversible": True}
    return ToolOutput.trusted("in", effects=[effect], summary=f"Signed in with {password}" if then == "tell" else None)


@tools.tool(effect="read", isolation="process", processes=1)
def isolated(token: SecretStr):
    logging.warning("in a subprocess: %s", token.get_secret_value())
    raise RuntimeError(f"refused {token.get_secret_value()}")


@tools.tool(effect="irreversible", secret="pin")
async def pay(to: str, pin: str):
    return "paid"


@tools.tool(effect="write")
async def send(to: str, body: str = ""):
    return "sent"
