"""Another team's tools, over a carrier's HTTP API. They run in the pool `shipping`."""

import os
from typing import Any

import httpx2

from toolfleet import AuthRequired, Toolbox, ToolContext, ToolError

tools = Toolbox()

CARRIER = os.environ.get("CARRIER_URL", "http://127.0.0.1:8490")
GATEWAY = os.environ.get("GATEWAY_URL", "http://127.0.0.1:8472")

_vault = {("acme", "ana"): "token-of-ana"}  # stands in for wherever your sign-in keeps users' tokens
_carrier = httpx2.AsyncClient(base_url=CARRIER, trust_env=False)
tools.on_shutdown(_carrier.aclose)


@tools.credential("carrier")
async def carrier_token(ctx: ToolContext) -> str:
    if token := _vault.get((ctx.tenant, ctx.user_id or "")):
        return token
    raise AuthRequired(f"{CARRIER}/sign-in")


@tools.tool(effect="read", breaker=True)
async def track_parcel(order_id: str) -> Any:
    """Ask the carrier where an order's parcel is.

    Args:
        order_id: The number on the receipt, such as A-1001.
    """
    return await _ask("GET", "/parcels", params={"order": order_id})


@tools.tool(effect="write", credentials=["carrier"])
async def book_pickup(ctx: ToolContext, order_id: str) -> Any:
    """Have the carrier fetch an order from the customer, on the customer's own account.

    Args:
        order_id: The number on the receipt, such as A-1001.
    """
    booking = {"order": order_id, "webhook": f"{GATEWAY}/v1/completions/{ctx.completion_token}"}
    await _ask("POST", "/pickups", json=booking, headers={"Authorization": f"Bearer {ctx.credentials['carrier']}"})
    return ctx.wait_for_completion(timeout=3600)  # no worker is busy with the call until the carrier has found a driver


async def _ask(method: str, path: str, **request: Any) -> Any:
    """Says "nothing happened" only where that is certain. Any other failure of a booking is an unknown outcome."""
    try:
        response = await _carrier.request(method, path, **request)
    except httpx2.ConnectError as error:
        raise ToolError("The carrier cannot be reached.", "transport", applied=False) from error
    if response.status_code == 429:
        raise ToolError("The carrier is busy.", retry_after=float(response.headers["Retry-After"]), shared=True)
    if response.status_code == 401:
        raise AuthRequired(f"{CARRIER}/sign-in")
    return response.raise_for_status().json()
