"""Tools with files and large results."""

import hashlib

from toolfleet import File, Toolbox

tools = Toolbox()


@tools.tool(effect="write", timeout=80)
async def copy(file: File) -> File:
    """Stream a file into a new one."""
    return await File.from_stream(file.chunks(), name="copy.bin")


@tools.tool(effect="read", timeout=80)
def digest(file: File) -> str:
    """Hash a file, in a thread."""
    hashed = hashlib.sha256()
    with file.open() as opened:
        while chunk := opened.read(1 << 20):
            hashed.update(chunk)
    return hashed.hexdigest()


@tools.tool(effect="write", timeout=80)
async def export(first: int, rows: int) -> list[dict[str, object]]:
    """Return rows of 100 bytes each."""
    return [
        {"id": n, "email": f"user{n}@example.com", "note": None, "text": "x" * 35} for n in range(first, first + rows)
    ]
