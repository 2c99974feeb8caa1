"""The shop's own tools, over a SQLite database. They run in the default pool."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

from pydantic import Field

from toolfleet import Toolbox, ToolContext, ToolError

tools = Toolbox()

_PAGE = 2000
_scratch = TemporaryDirectory(prefix="shop-")
DATABASE = os.environ.get("SHOP_DB") or f"{_scratch.name}/shop.db"  # without SHOP_DB, each start has a new shop


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(DATABASE)) as db, db:
        db.row_factory = sqlite3.Row
        yield db


@tools.on_startup
def open_shop() -> None:
    with transaction() as db:
        db.executescript(Path(__file__).with_suffix(".sql").read_text(encoding="utf-8"))


@tools.tool(effect="read")
def get_order(ctx: ToolContext, order_id: str) -> dict[str, Any]:
    """Look up an order, and how much of it has been refunded.

    Args:
        order_id: The number on the receipt, such as A-1001.
    """
    with transaction() as db:
        return _order(db, ctx.tenant, order_id)


def find_refund(ctx: ToolContext) -> dict[str, int] | None:
    """If a worker dies in the middle of a refund, this tells toolfleet whether the refund was made."""
    with transaction() as db:
        row = db.execute("SELECT cents FROM refunds WHERE key = ?", [ctx.idempotency_key]).fetchone()
    return {"refunded_cents": row["cents"]} if row else None


@tools.tool(effect="write", reconcile=find_refund)
def refund(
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
    with transaction() as db:
        db.execute("BEGIN IMMEDIATE")  # or two refunds could both find enough money left
        order = _order(db, ctx.tenant, order_id)
        if cents > (left := order["paid_cents"] - order["refunded_cents"]):
            raise ToolError(f"Only {left} cents of this order are left to refund.")
        row = ctx.idempotency_key, ctx.tenant, order_id, cents, reason
        db.execute("INSERT INTO refunds VALUES (?, ?, ?, ?, ?)", row)
    return {"refunded_cents": cents}


@tools.tool(effect="read", timeout=60)
def sales_report(ctx: ToolContext) -> list[sqlite3.Row]:
    """List every order that the shop has taken."""
    rows: list[sqlite3.Row] = []
    with transaction() as db:
        (total,) = db.execute("SELECT count(*) FROM orders WHERE tenant = ?", [ctx.tenant]).fetchone()
        orders = db.execute("SELECT id, item, city, paid_cents FROM orders WHERE tenant = ?", [ctx.tenant])
        while page := orders.fetchmany(_PAGE):
            rows += page
            ctx.progress(len(rows), total, "reading orders")
    return rows


def _order(db: sqlite3.Connection, tenant: str, order_id: str) -> dict[str, Any]:
    query = "SELECT item, paid_cents, refunded_cents FROM balances WHERE tenant = ? AND id = ?"
    if (row := db.execute(query, [tenant, order_id]).fetchone()) is None:
        raise ToolError(f"There is no order {order_id}. Ask the customer to check the number.")
    return dict(row)
