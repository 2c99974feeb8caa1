"""`make demo`: a real worker and client on the embedded pair, answering calls to examples/shop.py."""

import asyncio
import json
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from examples import shop
from toolfleet import Client
from toolfleet.dev import dev_fleet
from toolfleet.settings import Settings
from toolfleet.telemetry.logs import configure_logging
from toolfleet_contracts import Reply

ORDER = {"order_id": "A-1001"}
REFUND = {**ORDER, "cents": 2500, "reason": "late"}

# What is shown, then the call's id, tool and arguments.
STEPS: list[tuple[str, str, str, dict[str, Any]]] = [
    ("A read", "chat-7/1", "get_order", ORDER),
    ("A write", "chat-7/2", "refund", REFUND),
    ("The same write again, as after a crash: replayed, not run", "chat-7/2", "refund", REFUND),
    ("The same id with other arguments: refused", "chat-7/2", "refund", {**REFUND, "cents": 9900}),
    ("Bad arguments: every problem at once", "chat-7/3", "refund", {"cents": -5, "reason": "rude"}),
    ("A tool that takes too long", "chat-7/4", "track_parcel", ORDER),
]

console = Console(highlight=False, markup=False)


def indented(*parts: str | tuple[str, str]) -> None:
    console.print(Padding.indent(Text.assemble(*parts), 3))


def show(reply: Reply) -> None:
    if reply.ok:
        indented(("ok, replayed " if reply.replayed else "ok ", "bold green"), json.dumps(reply.content))
        return
    detail = "".join(f"\n  {issue}" for issue in reply.issues) or f" {reply.detail}"
    indented((f"{reply.error}{', retryable' if reply.retryable else ''}", "bold red"), detail)


async def main() -> None:
    configure_logging(Settings(log_level="error"))
    console.print("toolfleet demo: a worker serves examples/shop.py, and a client calls it.", style="bold")
    console.print("The broker and ledger are embedded stand-ins for Kafka and Redis: not durable.", style="yellow")
    async with (
        dev_fleet(shop.tools) as settings,
        Client(tenant="acme", kafka=settings.kafka, namespace=settings.namespace) as client,
    ):
        for number, (title, call_id, tool, arguments) in enumerate(STEPS, 1):
            console.print(f"\n{number}. {title}", style="bold")
            indented((f"{call_id} ", "dim"), (tool, "cyan"), f" {json.dumps(arguments)}")
            show(await client.call(tool, arguments, id=call_id, allow_writes=True))

    refunds = shop.orders["acme", "A-1001"].refunds_cents
    console.print(f"\nRefunds in the shop's own records: {len(refunds)}, for {sum(refunds)} cents.", style="bold")
    console.print("To make your own calls: .venv/bin/toolfleet dev examples.shop:tools")


if __name__ == "__main__":
    asyncio.run(main())
