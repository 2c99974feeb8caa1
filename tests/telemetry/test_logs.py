import json
import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, socket, sys, uvloop
from toolfleet.settings import Settings
from toolfleet.telemetry.logs import configure_logging

async def fail():
    raise BrokenPipeError

async def main():
    ours, theirs = socket.socketpair()
    _, writer = await asyncio.open_connection(sock=ours)
    theirs.close()
    writer.write(b"x")
    closed = writer._protocol._closed
    await asyncio.wait([closed])
    closed.__del__()  # as when the collector reaches it before its stream

    await asyncio.wait([asyncio.create_task(fail())])
    asyncio.get_running_loop().create_future().set_exception(ValueError())

configure_logging(Settings(log_level=sys.argv[1]))
uvloop.run(main())
"""


@pytest.mark.parametrize(
    ("level", "of_the_stream"), [("info", []), ("debug", [("debug", "Future", "BrokenPipeError")])]
)
def test_a_broken_connection_is_no_error_and_other_unread_exceptions_are(level, of_the_stream):
    ran = subprocess.run([sys.executable, "-c", PROGRAM, level], capture_output=True, text=True, check=True)
    unread = [
        (line["level"], line["event"].split()[0], line["exception"].splitlines()[-1].partition(":")[0])
        for line in map(json.loads, ran.stderr.splitlines())
        if "never retrieved" in line["event"]
    ]
    assert sorted(unread) == [*of_the_stream, ("error", "Future", "ValueError"), ("error", "Task", "BrokenPipeError")]
