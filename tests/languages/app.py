"""The scripted tools, and the shop's, with each refund noted in the journal."""

import functools

from examples import shop
from tests.long_calls.app import say
from tests.long_calls.waiting_tools import add_waiting
from tests.support import journal
from tests.support.app import tools

tools.on_startup(shop.open_shop)
tools.tool(effect="read")(shop.get_order)
tools.tool(effect="read")(say)
add_waiting(tools)


@tools.tool(effect="write")
@functools.wraps(shop.refund)
def refund(ctx, **arguments):
    step = journal.begin(ctx, "refund", "guarded")
    result = shop.refund(ctx, **arguments)
    step("effect")
    return result
