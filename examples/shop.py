"""The tools of a shop's support agent. A dict stands in for the shop's database."""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from toolfleet import Toolbox, ToolContext, ToolError


@dataclass
class Order:
    item: str
    paid_cents: int
    refunds_cents: list[int] = field(default_factory=list)


orders = {
    ("acme", "A-1001"): Order("Espresso machine", 24_900),
    ("acme", "A-1002"): Order("Coffee grinder", 7_900),
}
tools = Toolbox()


def find_order(tenant: str, order_id: str) -> Order:
    if (tenant, order_id) not in orders:
        raise ToolError(f"There is no order {order_id}. Ask the customer to check the number.")
    return orders[tenant, order_id]


@tools.tool(effect="read")
async def get_order(ctx: ToolContext, order_id: str) -> dict[str, object]:
    """Look up an order and the refunds made on it.

    Args:
        order_id: The number on the receipt, such as A-1001.
    """
    order = find_order(ctx.tenant, order_id)
    return {"item": order.item, "paid_cents": order.paid_cents, "refunds_cents": order.refunds_cents}


@tools.tool(effect="write")
async def refund(
    ctx: ToolContext,
    order_id: str,
    cents: Annotated[int, Field(gt=0)],
    reason: Literal["damaged", "late", "unwanted"],
) -> dict[str, int]:
    """Refund part or all of an order.

    Args:
        order_id: The number on the receipt, such as A-1001.
        cents: How much to refund.
        reason: Why the customer is refunded.
    """
    order = find_order(ctx.tenant, order_id)
    left = order.paid_cents - sum(order.refunds_cents)
    if cents > left:
        raise ToolError(f"Only {left} cents of this order are left to refund.")
    order.refunds_cents.append(cents)
    return {"refunded_cents": cents, "left_cents": left - cents}


@tools.tool(effect="read", timeout=0.5)
async def track_parcel(ctx: ToolContext, order_id: str) -> str:
    """Ask the carrier where an order's parcel is.

    Args:
        order_id: The number on the receipt, such as A-1001.
    """
    find_order(ctx.tenant, order_id)
    await asyncio.sleep(30)  # The carrier is slow today.
    return "Out for delivery"
