"""`toolfleet topics`."""

import asyncio
import sys
from typing import Annotated

import typer

from toolfleet.broker import Topics
from toolfleet.cli.common import KAFKA, with_settings
from toolfleet.settings import Settings, load_settings

app = typer.Typer(no_args_is_help=True, help="Manage the Kafka topics.")


@app.command()
@with_settings(*KAFKA, "max_request_bytes", "max_reply_bytes")
def create(
    partitions: Annotated[int, typer.Option(min=1, help="Partitions per new topic. One worker reads each.")] = 12,
    replication: Annotated[int | None, typer.Option(min=1, help="Copies of each partition. [default: up to 3]")] = None,
    replies: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also create NAMESPACE.replies.NAME. May be repeated.")
    ] = None,
    pool: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also create this pool's topics. May be repeated.")
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Create the topics that are missing. Existing ones are left as they are."""
    from toolfleet.broker.creation import DEFAULT_REPLICATION, create_topics

    extra = [f"{Topics(settings.namespace).replies}.{name}" for name in replies or ()]
    for name in pool or ():
        extra += Topics(settings.namespace, pool=load_settings(**dict(settings) | {"pool": name}).pool).all
    replicas = asyncio.run(create_topics(settings, partitions, replication, extra))
    for name, new in replicas.items():
        print(f"{'created' if new else 'exists '} {name}")
    fewest = min(filter(None, replicas.values()), default=DEFAULT_REPLICATION)
    if replication is None and fewest < DEFAULT_REPLICATION:
        print(
            f"toolfleet: the new topics have {fewest} replica(s), since Kafka would not take {DEFAULT_REPLICATION}, "
            "so a lost disk can lose calls; in production, use three brokers",
            file=sys.stderr,
        )
