"""The scripted tools, and some that show whether a call keeps to itself among others."""

import asyncio
import logging
from contextvars import ContextVar
from typing import Annotated

from pydantic import AfterValidator

from tests.support.app import add_scripted, tools
from toolfleet.ledger.calls import Ledger
from toolfleet.tools.run.runner import Runner

seen = ContextVar("seen", default=())


def note(name):
    seen.set((*seen.get(), name))
    logging.getLogger("app").warning("validated %s", name)
    return name


@tools.tool(effect="write")
async def greet(name: Annotated[str, AfterValidator(note)]) -> list:
    """Return what this call's context has seen."""
    logging.getLogger("app").warning("greeted %s", name)
    return list(seen.get())


add_scripted(tools, "vetted", "guarded", check=lambda ctx, script: script.value != "no")


def give_up(arguments):
    raise asyncio.CancelledError


add_scripted(tools, "keyless", "guarded", exclusive=give_up)


def faulty(function, id, id_of):
    """Stands for a bug of the worker's own, which only one call meets."""

    def call(*arguments, **options):
        if id_of(*arguments).startswith(id):
            raise RuntimeError("a bug")
        return function(*arguments, **options)

    return call


Ledger.ticket = faulty(Ledger.ticket, "bad-ticket", lambda _, request, *rest: request.id)
Runner.start = faulty(Runner.start, "bad-start", lambda _, tool, checked, ctx, *rest: ctx.id)
Ledger.record = faulty(Ledger.record, "bad-record", lambda _, ticket, *rest: ticket.identity[3])
