"""What each call does. Every contender runs the same function, which returns the number that it is given."""

import asyncio
from collections.abc import Awaitable, Callable


async def noop(n: int) -> int:
    return n


async def sleep(n: int) -> int:
    await asyncio.sleep(0.1)
    return n


WORKLOADS: dict[str, Callable[[int], Awaitable[int]]] = {"noop": noop, "sleep": sleep}
