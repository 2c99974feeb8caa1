"""Gives the store's work an asyncio task. Its timeouts need one, and a call has none: see intake/driver.py."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


@contextmanager
def in_task(work: Coroutine[Any, Any, T]) -> Iterator[asyncio.Task[T]]:
    """The task is cancelled if the block ends before it does."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
