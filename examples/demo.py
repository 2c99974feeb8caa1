"""A customer talks to the support agent, on a fleet that needs no servers. `make demo` runs this."""

import argparse
import asyncio
import sqlite3
import subprocess
import threading
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from toolfleet import Client, Update
from toolfleet.agent import Action, Agent, AgentError, AnthropicModel, Conversation, OpenAIModel

from .carrier import Carrier
from .local import local_fleet, toolfleet
from .scripted import scripted_model

# What each turn shows, and what the customer says.
TURNS = [
    ("Reads in two pools. The carrier throttles the first request, so the fleet waits", "Where is my order A-1001?"),
    ("A large refund needs an approval", "Order A-1001 came damaged. Please refund all 249 euros."),
    ("A job on the customer's own account, which a webhook completes", "Please pick order A-1001 up."),
    ("A result too large for the model, which searches it instead", "Have you ever sold anything in Tromsø?"),
]
INSTRUCTIONS = "You are the support agent of a coffee shop. Be brief."

console = Console(highlight=False, markup=False, soft_wrap=True)


async def converse(client: Client, model: OpenAIModel | AnthropicModel) -> None:
    agent, conversation = Agent(client, model, instructions=INSTRUCTIONS), Conversation(tenant="acme", user_id="ana")
    for title, message in TURNS:
        console.print(f"\n{title}", style="bold")
        show("customer", message)
        result = await agent.run(conversation, message, allow_writes=True)
        for action in result.actions:
            show(action.tool, action.status)
        show("agent", result.reply)
        for notice in result.notices:  # always, since a model may leave out that something did not happen
            show("notice", notice)
        for action in result.actions:
            if action.status == "pending":
                await finish_pending(client, action)


async def finish_pending(client: Client, action: Action) -> None:
    """Do what an operator would in the console, and fetch the call's result by its id."""
    if action.error == "pending_approval":
        words = "approvals", "approve", action.id, "--tenant", "acme", "--by", "demo"
        show("operator", f"toolfleet {' '.join(words)}")
        await asyncio.to_thread(subprocess.run, toolfleet(*words), check=True, stdout=subprocess.DEVNULL)
    reply = await client.result(action.id, user_id="ana")
    show(action.tool, reply.content if reply.ok else reply.error)


async def call_directly(client: Client) -> None:
    console.print("\nWithout a model: a refund is sent twice under one id, as after a crash", style="bold")
    for _ in range(2):
        arguments = {"order_id": "A-1002", "cents": 500, "reason": "late"}
        reply = await client.call("refund", arguments, id="late-A-1002", allow_writes=True)
        show("refund", f"{reply.content}, {'replayed' if reply.replayed else 'run'}")

    def progress(update: Update) -> None:
        show("progress", f"{update.message}: {update.done} of {update.total}")

    console.print("\nWithout a model: the report's progress, and its whole result from the store", style="bold")
    reply = await client.call("sales_report", on_update=progress)
    show("sales_report", f"a preview of {len(reply.content)} items, and {len(await client.fetch(reply))} rows in all")


def show(who: str, what: object) -> None:
    console.print(f"  {who:>14}: {what}")


async def main(name: str | None) -> None:
    model = scripted_model() if name is None else (AnthropicModel if name.startswith("claude") else OpenAIModel)(name)
    console.print(f"A support agent, with the model {model.name}.", style="bold")
    console.print("The broker and ledger are embedded stand-ins for Kafka and Redis: not durable.", style="yellow")
    with TemporaryDirectory() as folder, Carrier() as carrier:
        threading.Thread(target=carrier.serve_forever, daemon=True).start()
        with local_fleet(Path(folder), carrier.url):
            async with model, Client(tenant="acme") as client:
                await converse(client, model)
                await call_directly(client)
        carrier.shutdown()
        console.print("\nWhat really happened", style="bold")
        with closing(sqlite3.connect(Path(folder, "shop.db"))) as db:
            show("shop", f"refunds {db.execute('SELECT order_id, cents FROM refunds').fetchall()}")
        show("carrier", dict(carrier.counts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a real model's name. Its SDK reads OPENAI_API_KEY or ANTHROPIC_API_KEY")
    try:
        asyncio.run(main(parser.parse_args().model))
    except AgentError as error:
        parser.exit(1, f"{error}\n")
