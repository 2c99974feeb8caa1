"""Removes old objects, for a store that has no rule of its own to do that."""

import asyncio

from toolfleet.settings import Settings
from toolfleet.store.objects import DAY, Objects

_AT_ONCE = 20


async def remove_old(settings: Settings, days: float, *, dry_run: bool) -> tuple[int, int]:
    """Returns how many, and their bytes."""
    objects, count, size = Objects(settings), 0, 0

    async def remove(key: str) -> bool:
        return dry_run or await objects.remove(key, days * DAY)

    async for page in objects.older_than(days * DAY):
        for start in range(0, len(page), _AT_ONCE):
            some = page[start : start + _AT_ONCE]
            removed = await asyncio.gather(*(remove(key) for key, _ in some))
            count += sum(removed)
            size += sum(length for (_, length), gone in zip(some, removed, strict=True) if gone)
    if not dry_run:
        objects.remove_unfinished()
    return count, size
