"""What a worker asks of the ledger about calls that wait between steps, or for a completion."""

from typing import Any, Literal, NamedTuple

from toolfleet.ledger.calls import Response, Ticket, response_of
from toolfleet.ledger.store import Store
from toolfleet_contracts.completion import CompletionToken
from toolfleet_contracts.identity import digest


class Wait(NamedTuple):
    """How a step ended. Times are in milliseconds."""

    run: str
    n: int
    """How many steps have finished, with this one."""
    attempts: int
    after: int
    record: str
    state: str | None = None
    completion: str | None = None
    """The digest of the completion token, if that is what the call waits for."""
    deadline: int | None = None
    read: bool | None = None
    unclaimed: bool | None = None
    """It is a read that has run without the ledger so far."""


class Completed(NamedTuple):
    """What became of a completion. The rest is set if the call has ended."""

    verdict: Literal["taken", "used", "unknown_token"]
    id: str = ""
    tool: str = ""
    state: str = ""


class Waits:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def begin(self, ticket: Ticket, token: str, wait: Wait) -> Response:
        step = {name: value for name, value in wait._asdict().items() if value is not None}
        operation = "wait", token, *ticket.identity, ticket.sent_at, ticket.user, step
        return response_of(await self.store.apply(ticket.key, *operation, replicated=True))

    async def complete(self, token: CompletionToken, genuine: bool, completion: dict[str, Any]) -> Completed:
        operation = "complete", token.run, genuine, digest(str(token)), completion
        result = await self.store.apply(self.store.key("call", token.call), *operation, replicated=True)
        return Completed(*(part.decode() for part in result))

    async def owner(self, call: str) -> str | None:
        """The digest of the user of the call with this key."""
        found = await self.store.apply(self.store.key("call", call), "owner")
        return found[0].decode() if found else None

    async def signing_keys(self, known: list[str], new: str) -> list[str]:
        """The fleet's, with those that are `known` among them, or `new` if there are none."""
        keys: bytes = await self.store.apply(f"{self.store.shards[0]}signing", "signing_keys", known, new)
        return keys.decode().split()
