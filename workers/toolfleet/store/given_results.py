"""Stores a large result that no handler returned: one that a completion or an operator gives for a call."""

from typing import Any

from toolfleet.settings import Settings
from toolfleet.store import results
from toolfleet.store.objects import Objects, Owner
from toolfleet.store.threads import in_thread
from toolfleet_contracts import jsontext


class UnfitResult(Exception):
    """The result can never be stored. The message is for whoever gave it."""


def check_size(size: int, settings: Settings) -> None:
    if size > settings.max_result_bytes:
        raise UnfitResult(f"the result is too large: the limit is {settings.max_result_bytes} bytes")


async def parse(text: bytes) -> Any:
    try:
        return await in_thread(jsontext.loads, text, jsontext.MAX_DEPTH - 1)  # the reply adds a level to its preview
    except jsontext.JsonError as problem:
        raise UnfitResult(f"the result {problem}") from None


async def put(objects: Objects, owner: Owner, result: Any, max_bytes: int) -> results.Split:
    """`max_bytes` is the limit for the body that names the stored result. Raises StoreError."""
    split = await in_thread(results.split, {"content": result}, max_bytes)
    await objects.put_all(owner, split.objects)
    return split
