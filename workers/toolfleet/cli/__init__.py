"""The `toolfleet` command. Each command imports what it needs when it runs, so that --help is quick."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from toolfleet.cli import (
    approvals,
    audit,
    calling,
    calls,
    chat,
    console,
    dlq,
    files,
    gateway,
    health,
    mcp,
    policy,
    pools,
    repair,
    search,
    serving,
    tools,
    topics,
)
from toolfleet.cli.common import fail
from toolfleet.errors import SetupError, UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(serving.worker)
app.command()(serving.dev)
app.command()(calling.call)
app.command()(calling.result)
app.command()(files.upload)
app.command()(files.download)
app.command()(chat.chat)
app.command()(mcp.mcp)
app.command()(gateway.gateway)
app.command()(console.console)
app.command()(audit.audit)
app.command()(search.search)
app.command()(search.session)
app.command()(search.usage)
app.command()(health.status)
app.command()(health.doctor)
app.add_typer(tools.app, name="tools")
app.add_typer(topics.app, name="topics")
app.add_typer(pools.app, name="pools")
app.add_typer(files.store_app, name="store")
app.add_typer(dlq.app, name="dlq")
app.add_typer(calls.app, name="calls")
app.add_typer(console.tokens_app, name="tokens")
app.add_typer(approvals.app, name="approvals")
app.add_typer(policy.app, name="policy")
app.add_typer(repair.app, name="repair")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("toolfleet"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run an AI agent's tool calls on Kafka and Redis.

    Exit codes: 0 done, 1 the thing asked for failed, 2 wrong usage or settings.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="toolfleet")
    except SetupError as error:
        fail(str(error), 2 if isinstance(error, UsageError) else 1)
