"""The scripted tools, and the shop's, with each refund noted in the journal."""

import functools

from examples import shop
from tests.support import journal
from tests.support.app import tools

tools.tool(effect="read")(shop.get_order)


@tools.tool(effect="write")
@functools.wraps(shop.refund)
async def refund(ctx, **arguments):
    step = journal.begin(ctx, "refund", "guarded")
    result = await shop.refund(ctx, **arguments)
    step("effect")
    return result
