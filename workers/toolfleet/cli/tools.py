"""`toolfleet tools`."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from toolfleet.cli import holds
from toolfleet.cli.common import (
    APP_HELP,
    KAFKA,
    LEDGER,
    Arguments,
    AsJson,
    Context,
    OptionalApp,
    UserId,
    fail,
    print_json,
    print_message,
    with_settings,
)
from toolfleet.cli.listing import Listing, as_text
from toolfleet.errors import SetupError, UsageError
from toolfleet.settings import Settings

if TYPE_CHECKING:
    from toolfleet.client.requests import CallOptions
    from toolfleet.tools import Toolbox

T = TypeVar("T")
app = typer.Typer(no_args_is_help=True, help="List, check, try and pause tools.")

App = Annotated[str, typer.Argument(metavar="APP", help=APP_HELP)]
Tenant = Annotated[str, typer.Option(help="The caller's tenant.")]
AllowWrites = Annotated[bool, typer.Option("--allow-writes", help="Allow tools that change things.")]
_STEPS = ("policy", "policy_function", "max_request_bytes", "max_reply_bytes", "max_depth", "log_level")


@app.command("list")
@with_settings(*KAFKA)
def list_(
    app: OptionalApp = None,
    tenant: Tenant = "test",
    user_id: UserId = None,
    context: Context = None,
    allow_writes: AllowWrites = False,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for the fleet.")] = 30,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """List the tools that a caller may use.

    With APP, it loads them here and needs no servers. Without APP, it asks the running fleet.
    """
    from toolfleet import testing
    from toolfleet.client import BlockingClient, NoReply

    options = _options(tenant, user_id, context, allow_writes)
    if app is not None:
        found = _with_app(app, lambda tools: testing.list_tools(tools, **options))
    else:
        try:
            with BlockingClient(timeout=timeout, **settings.model_dump()) as client:
                found = client.tools(**options)
        except NoReply:
            fail(f"no answer within {timeout:g} s; is a worker running in the namespace {settings.namespace}?")
    rows = [tool.model_dump() for tool in found]
    if not as_json:
        rows = [row | {"description": row["description"].partition("\n")[0]} for row in rows]
    Listing(("name", "effect", "version", "description"), as_json=as_json).add(rows)
    if not as_json and not allow_writes:
        print("Reads only; --allow-writes lists the tools that change things too.", file=sys.stderr)
    elif not as_json and not rows:
        print("This caller has no tools.", file=sys.stderr)


@app.command()
@with_settings("log_level", "pool", *KAFKA, *LEDGER)
def check(
    app: App,
    against_fleet: Annotated[
        bool, typer.Option("--against-fleet", help="Also fail if it would break the fleet's callers or waiting calls.")
    ] = False,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Check that a worker could serve APP.

    It loads APP as a worker would, with its hooks and subprocesses. Exits 1 if a tool is refused or cannot be reached.
    """
    from toolfleet.tools.review import doubts, review
    from toolfleet.tools.run.runner import Runner

    async def examine(tools: "Toolbox") -> dict[str, Any]:
        runner = Runner(max_threads=1)
        try:
            await runner.warm(tools.registry.tools())
        finally:
            await runner.close()
        errors, warnings = review(tools), doubts(tools)
        if against_fleet:
            from toolfleet.admin import Connections, rollout

            async with Connections(settings) as connections:
                found = await rollout.compare(connections, tools)
            errors, warnings = errors + found.errors, warnings + found.warnings
        return {"tools": len(tools.registry.tools()), "errors": errors, "warnings": warnings}

    try:
        report = _with_app(app, examine)
    except SetupError as error:
        if isinstance(error, UsageError) and error.__cause__ is None:  # APP names nothing
            raise
        report = {"tools": 0, "errors": [str(error)], "warnings": []}
    if as_json:
        print_json(report)
    else:
        for kind in ("error", "warning"):
            for text in report[f"{kind}s"]:
                print(f"{kind}: {as_text(text)}")
        if not report["errors"]:
            print(f"{as_text(app)} is ready to serve: {report['tools']} tool{'s' * (report['tools'] != 1)}.")
    raise typer.Exit(1 if report["errors"] else 0)


@app.command()
@with_settings(*_STEPS)
def run(
    app: App,
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")],
    arguments: Arguments = "",
    tenant: Tenant = "test",
    user_id: UserId = None,
    context: Context = None,
    allow_writes: AllowWrites = False,
    approve: Annotated[bool, typer.Option("--approve", help="Run it even if it needs a person's approval.")] = False,
    *,
    settings: Settings,
) -> None:
    """Run one call in this process, with no servers.

    Its effects are real. It prints the reply, and exits 1 unless that is ok.
    """
    from toolfleet import testing

    options, given = _options(tenant, user_id, context, allow_writes), settings.model_dump()
    text = sys.stdin.read() if arguments == "-" else arguments
    reply = _with_app(app, lambda tools: testing.run(tools, tool, text, approved=approve, settings=given, **options))
    print_message(reply)
    if reply.error == "pending_approval":
        fail("nothing waits for a decision here; pass --approve to run it")
    raise typer.Exit(0 if reply.ok else 1)


app.command()(holds.pause)
app.command()(holds.resume)


def _options(tenant: str, user_id: str | None, context: str | None, allow_writes: bool) -> "CallOptions":
    from toolfleet_contracts import jsontext
    from toolfleet_contracts.words import MAX_NAME_LENGTH

    try:
        value = jsontext.loads(context or "{}")
    except jsontext.JsonError as error:
        fail(f"--context {error}", 2)
    if not isinstance(value, dict):
        fail("--context must be a JSON object", 2)
    if not 0 < len(tenant) <= MAX_NAME_LENGTH:
        fail(f"--tenant must have 1 to {MAX_NAME_LENGTH} characters", 2)
    return {"tenant": tenant, "user_id": user_id, "context": value, "allow_writes": allow_writes}


def _with_app(app: str, work: Callable[["Toolbox"], Coroutine[Any, Any, T]]) -> T:
    from toolfleet.tools.loading import describe_failure, load_app

    done: list[T] = []

    async def main() -> None:
        async with tools.running():
            done.append(await work(tools))

    with redirect_stdout(sys.stderr):  # what the app prints must not end up in the JSON
        tools = load_app(app)
        try:
            # Not asyncio.run, which would wait for ever for a handler that swallows cancellation.
            asyncio.new_event_loop().run_until_complete(main())
        except SetupError:
            raise
        except Exception as error:
            if not done:
                raise SetupError(f"the app could not start: {describe_failure(error)}") from error
            print(f"toolfleet: a shutdown hook failed: {as_text(describe_failure(error))}")  # the call is still done
    return done[0]
