"""Isolated tools. They are in a module of their own, since subprocesses import it."""

import asyncio
import ctypes
import functools
import json
import os
import re
import resource
import subprocess
import sys
import time
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from toolfleet import Toolbox, ToolContext, ToolError, ToolOutput

tools = Toolbox()
shared = {}
hoard = []


@tools.on_startup
async def _():
    shared["opened_in"] = os.getpid()


@tools.on_shutdown
def _():
    if "farewell" in shared:
        Path(shared["farewell"]).touch()


def start_descendants(note):
    """A child, an orphan in a session of its own, and a fork that shares our descriptors. Notes them, and us."""
    child = subprocess.Popen(["sleep", "300"]).pid
    orphan = int(subprocess.check_output("sleep 300 >/dev/null & echo $!", shell=True, start_new_session=True))
    if (fork := os.fork()) == 0:
        time.sleep(300)
        os._exit(0)
    publish(note, [os.getpid(), child, orphan, fork])


def publish(note, pids):
    Path(f"{note}.part").write_text(json.dumps(pids))
    Path(f"{note}.part").rename(note)


def act(how: str = "return", note: str = ""):
    if how == "wait":
        publish(note, [os.getpid()])
        while Path(note).exists():
            time.sleep(0.01)
    elif how == "farewell":
        shared["farewell"] = note
    elif note:
        start_descendants(note)
    match how:
        case "hang":
            re.fullmatch(r"(a+)+b", "a" * 100)  # never lets go of the GIL
        case "segfault":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        case "exit":
            os._exit(0)
        case "sys.exit":
            sys.exit(3)
        case "leak":
            while len(hoard) < 400:
                hoard.append(bytearray(1 << 20))
        case "refuse":
            raise ToolError("is closed", "invalid_arguments", path="/how")
        case "unreachable":
            raise ToolError("no route", "transport", applied=False)
        case "wrap":
            raise ToolError("the gateway failed") from OSError("secret")
        case "stray":
            raise RuntimeError("secret")
        case "large":
            return "x" * 2_000_000
        case "unpicklable":
            return [lambda: 0]
        case "generator":
            return work_not_done()
    return os.getpid()


def work_not_done():
    yield


class Trip(BaseModel):
    day: date
    seats: int = 1


async def book(ctx: ToolContext, trip: Trip):
    await asyncio.sleep(0)
    print("printed by a tool")
    seen = [ctx.tenant, ctx.idempotency_key, ctx.context, ctx.attempt, 0 < ctx.remaining <= 30]
    content = {"ctx": seen, "year": trip.day.year, "hooked": shared["opened_in"] == os.getpid(), "trip": trip}
    effect = {"type": "booking", "resource": "r1", "reversible": True}
    return ToolOutput.trusted(content, effects=[effect], summary="Booked")


def logged(function):
    return functools.wraps(function)(lambda *arguments: ["wrapped", function(*arguments)])


@logged
def describe(ctx, arguments):
    return type(arguments).__name__


def twin():
    return 1


first_twin = twin


def twin():
    return 2
