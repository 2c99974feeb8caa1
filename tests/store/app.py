"""Tools with large results, images and files."""

import base64
import hashlib
import os
import time
from pathlib import Path

from pydantic import BaseModel

from tests.support import journal
from tests.support.app import add_scripted
from toolfleet import File, Toolbox, ToolContext, ToolError, ToolOutput

ROWS, WANTED = 60_000, 41_234
SCREENSHOT = b"\x89PNG" + bytes(range(256)) * 4800

tools = Toolbox()
add_scripted(tools, "write", "guarded", strict=False)
add_scripted(tools, "read", "read", strict=False)


def table(count=ROWS):
    rows = [
        {"id": n, "email": f"user{n}@example.com", "city": "Zürich", "note": None, "cents": n * 7} for n in range(count)
    ]
    if count > WANTED:
        rows[WANTED]["note"] = "Chargeback by Ada"
    return {"query": "orders", "rows": rows}


@tools.tool(effect="read", timeout=170)
def query(count: int = ROWS, trusted: bool = False):
    return ToolOutput(table(count), "trusted" if trusted else "untrusted")


@tools.tool(effect="write", timeout=170)
def export(ctx: ToolContext, count: int = ROWS, gate: str | None = None):
    step = journal.begin(ctx, "export", "guarded")
    step("effect")
    if gate:
        journal.pass_gate_blocking(gate)
    return table(count)


@tools.tool(effect="write", timeout=170, secret="pin", credentials=["api"])
def echo_secrets(ctx: ToolContext, pin: str):
    journal.begin(ctx, "echo_secrets", "guarded")("effect")
    return {"rows": ["x" * 100] * 2000, "pin": pin, "token": ctx.credentials["api"]}


@tools.credential("api")
def api_token(ctx):
    return "a-credential-to-hide"


@tools.tool(effect="write", timeout=0.5, reconcile=lambda: table(3000))
def late(ctx: ToolContext, gate: str):
    journal.begin(ctx, "late", "guarded")("effect")
    journal.pass_gate_blocking(gate)
    return table(2000)


@tools.tool(effect="write", timeout=170)
async def render(ctx: ToolContext):
    journal.begin(ctx, "render", "guarded")("effect")
    journal.note("token", id=ctx.id, token=ctx.completion_token)
    return ctx.wait_for_completion(timeout=600)


@tools.tool(effect="read", timeout=170)
async def screenshot():
    return ToolOutput("the page", images=[{"media_type": "image/png", "data": base64.b64encode(SCREENSHOT).decode()}])


@tools.tool(effect="write", timeout=170)
async def reverse(ctx: ToolContext, file: File) -> File:
    """Each megabyte, back to front."""
    journal.begin(ctx, "reverse", "guarded")("effect")
    return await File.from_stream((chunk[::-1] async for chunk in file.chunks()), name=f"../reversed-{file.name}")


class Checksum(BaseModel):
    sha256: str
    copy_of: File
    pid: int


def _checksum(file):
    with file.open() as opened:
        return Checksum(sha256=hashlib.file_digest(opened, "sha256").hexdigest(), copy_of=file, pid=os.getpid())


@tools.tool(effect="read", timeout=170)
def checksum(file: File) -> Checksum:
    return _checksum(file)


@tools.tool(effect="read", timeout=170, isolation="process", processes=1)
def concatenate(files: list[File]):
    scratch = Path(os.environ[journal.FOLDER], f"scratch-{time.time_ns()}.txt")
    with scratch.open("wb") as out:
        for file in files:
            with file.open() as opened:
                out.writelines(iter(lambda opened=opened: opened.read(1 << 20), b""))
    try:
        return {"joined": File(scratch, name="joined.txt"), "pid": os.getpid()}
    finally:
        scratch.unlink()


@tools.tool(effect="read", timeout=170, retries=1, retry_delay=0.01)
async def flaky(ctx: ToolContext, file: File | None = None):
    if ctx.attempt == 1:
        raise ToolError("not yet", "transport")
    return file and (await file.read()).decode()


@tools.tool(effect="write", timeout=170)
def report(ctx: ToolContext, size: int):
    journal.begin(ctx, "report", "guarded")("effect")
    return {"report": File(b"r" * size, name="report.html")}


@tools.tool(effect="irreversible", timeout=170)
async def publish(ctx: ToolContext, file: File):
    journal.begin(ctx, "publish", "approved")("effect")
    return len(await file.read())
