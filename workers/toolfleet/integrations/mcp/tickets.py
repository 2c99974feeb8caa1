"""Tickets, which name a caller's request to any server process. No I/O."""

from urllib.parse import quote, unquote

from toolfleet.integrations.mcp.calls import Caller
from toolfleet_contracts.identity import call_key, user_digest


def ticket_for(caller: Caller, key: str, request_id: str) -> str:
    """It is no secret: the fleet shows a call only to its own tenant and user.

    The last part is a checksum. Without it, a mistyped ticket would look like a call that is still queued.
    """
    named = f"{quote(key, safe='')}.{request_id}"
    return f"{named}.{call_key(caller.tenant, f'{user_digest(caller.user_id)}/{named}')[:8]}"


def read_ticket(caller: Caller, ticket: object) -> tuple[str, str] | None:
    """Its key and request_id, or None if it is not one of this caller's tickets."""
    if not isinstance(ticket, str) or not ticket.isascii() or len(parts := ticket.rsplit(".", 2)) != 3:
        return None
    named = unquote(parts[0]), parts[1]
    return named if ticket_for(caller, *named) == ticket else None
