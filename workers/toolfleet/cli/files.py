"""`toolfleet upload`, `toolfleet download` and `toolfleet store`."""

import asyncio
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from toolfleet.cli.common import KAFKA, STORE, fail, print_json, with_settings
from toolfleet.settings import Settings
from toolfleet.store.errors import StoreError

T = TypeVar("T")
Tenant = Annotated[str, typer.Option("--tenant", help="The tenant that it belongs to.", show_default=False)]
UserId = Annotated[str | None, typer.Option(help="The user that it belongs to.")]

store_app = typer.Typer(no_args_is_help=True, help="Look after the store of large results and files.")


@with_settings("namespace", *STORE)
def upload(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A path, or - for standard input.")],
    tenant: Tenant,
    user_id: UserId = None,
    name: Annotated[str | None, typer.Option(help="The name that tools see. [default: the file's own]")] = None,
    media_type: Annotated[str | None, typer.Option(help="Such as text/csv. [default: from the name]")] = None,
    *,
    settings: Settings,
) -> None:
    """Store a file for tools to read.

    It prints the value to pass for a tool's File parameter.
    """
    from toolfleet.client import Client

    source = iter(lambda: sys.stdin.buffer.read(1 << 20), b"") if file == "-" else Path(file)
    client = Client(tenant, **settings.model_dump())  # not opened: this needs no Kafka
    print_json(_run(client.upload(source, name=name, media_type=media_type, user_id=user_id)))


@with_settings(*KAFKA, *STORE)
def download(
    ref: Annotated[str, typer.Argument(metavar="REF", help="The `ref` of a file or a stored result.")],
    path: Annotated[Path, typer.Argument(metavar="PATH", help="Where to write it.")],
    tenant: Tenant,
    user_id: UserId = None,
    *,
    settings: Settings,
) -> None:
    """Write a file, or a stored result's JSON, to a path. Without --store, it comes through the fleet."""
    from contextlib import nullcontext

    from toolfleet.client import Client

    async def save() -> None:
        client = Client(tenant, timeout=30, **settings.model_dump())
        async with nullcontext() if settings.store else client:
            await client.download(ref, path, user_id=user_id)

    if path.exists() and not path.is_file():
        fail(f"{path} is not a regular file; name the file to write", 2)
    _run(save())


@store_app.command()
@with_settings("namespace", "store", "store_timeout_seconds", "retention_seconds")
def clean(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the objects, and remove nothing.")] = False,
    days: Annotated[
        float | None,
        typer.Option(
            "--older-than-days",
            min=0,
            help="Remove what is older. [default: 62, or the ledger's retention plus 2 days if that is longer]",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Allow an age at which objects may be in use.")] = False,
    *,
    settings: Settings,
) -> None:
    """Remove old files and results from the store.

    By default it removes only those that no call, approval or dead letter can still refer to.
    """
    from toolfleet.store.cleaning import remove_old
    from toolfleet.store.objects import lifetime_days

    safe = lifetime_days(settings)
    if days is not None and days < safe and not (force or dry_run):
        fail(f"calls and dead letters may name objects for {safe} days; add --force to remove younger ones", 2)
    count, size = _run(remove_old(settings, safe if days is None else days, dry_run=dry_run))
    print(f"{'Would remove' if dry_run else 'Removed'} {count} object(s) of {size} bytes.")


def _run(work: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(work)
    except StoreError as error:
        fail(str(error), 2 if error.reason == "invalid" else 1)
    except OSError as error:
        fail(f"{error.filename or 'the file'}: {error.strerror or error}")
