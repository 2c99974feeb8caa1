"""When Redis does not confirm an operation, an operator gets an error and a worker tries again."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Protocol, TypeVar

from toolfleet.errors import SetupError
from toolfleet.ledger.failures import NotYet
from toolfleet.ledger.store import Store

T = TypeVar("T")

REPAIRING = "the ledger is being repaired; keep a worker running, and try again when `toolfleet status` shows no repair"


class UntilConfirmed(Protocol):
    """The worker's way: it sends the operation again until Redis confirms it."""

    def __call__(self, operation: Callable[[], Awaitable[T]]) -> Awaitable[T]: ...


async def confirmed(store: Store, operations: Iterable[asyncio.Future[Any]]) -> list[Any]:
    """The results of an operator's operations. Raises SetupError if any of them failed."""
    results = await asyncio.gather(*operations, return_exceptions=True)
    for result in results:
        if isinstance(result, NotYet):
            raise SetupError(REPAIRING)
        if isinstance(result, BaseException):
            raise SetupError(f"Redis at {store.address} did not confirm an operation ({result}); it is safe to repeat")
    return results


async def confirmed_one(store: Store, key: str, *operation: object) -> Any:
    (result,) = await confirmed(store, [store.apply(key, *operation)])
    return result
