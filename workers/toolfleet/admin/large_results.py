"""A large result that an operator gives for a call."""

from typing import Any

from toolfleet.admin.connections import Connections
from toolfleet.errors import UsageError
from toolfleet.ledger.operators import Operators
from toolfleet.ledger.steps import Waits
from toolfleet.store import given_results, results
from toolfleet.store.objects import Objects, Owner
from toolfleet_contracts import Stored, jsontext
from toolfleet_contracts.identity import call_key


async def store_if_large(connections: Connections, tenant: str, id: str, result: Any) -> str | None:
    """The outcome that names it. None leaves it in the outcome itself, as for a call whose user the ledger lacks."""
    settings = connections.settings
    limit = results.threshold(settings, settings.max_reply_bytes - 1000)
    if not settings.store or len(text := jsontext.dumps(result)) <= limit:
        return None
    try:
        given_results.check_size(len(text), settings)
        await given_results.parse(text)
    except given_results.UnfitResult as error:
        raise UsageError(str(error)) from None
    ledger = await connections.store()
    await Operators(ledger).require_repaired(tenant, id)
    if (user := await Waits(ledger).owner(call_key(tenant, id))) is None:
        return None
    split = await given_results.put(Objects(settings), Owner(tenant, user), result, limit)
    return split.body().decode()


def named_in(outcome: bytes | None) -> dict[str, Stored]:
    """For the audit entry, from which a repair gets the ref back."""
    stored = results.parse(outcome).get("stored") if outcome and b'"stored"' in outcome else None
    return {"stored": Stored(**stored)} if stored else {}
