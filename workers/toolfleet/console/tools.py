"""The tools of every pool. The list is fleet-wide, so a token for some tenants does not get it."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolfleet.admin import pools
from toolfleet.admin.matching import has_words, meant
from toolfleet.admin.status import Fleet
from toolfleet.console.visit import Visit
from toolfleet.errors import SetupError
from toolfleet.tools.define.outline import outline

_CATALOG_SECONDS = 5


async def listing(visit: Visit) -> Response:
    if visit.token.tenants is not None:
        raise HTTPException(403, "the list of tools is fleet-wide, and your token covers only some tenants")
    fleet, trouble = Fleet(visit.connections), None
    tools, status = await fleet.tools(), await fleet.status()
    try:
        async with asyncio.timeout(_CATALOG_SECONDS):
            tools += await pools.unserved_tools(visit.connections, {tool.name for tool in tools})
    except (SetupError, TimeoutError) as error:
        trouble = str(error) or f"Kafka has not listed them within {_CATALOG_SECONDS} seconds"
    typed, names = visit.query("name") or "", {tool.pool for tool in tools}
    in_pools, named = meant(visit.query("pool") or "", names), meant(typed, (tool.name for tool in tools))
    found = [tool for tool in tools if tool.pool in in_pools and has_words(typed, tool.name, tool.description)]
    found.sort(key=lambda tool: (tool.name not in named, tool.name, tool.version))
    rows, paging = visit.page_of(found)
    return visit.page(
        "tools",
        tools=[(tool, outline(tool.input_schema)) for tool in rows],
        served=len(tools),
        pools=sorted(names),
        held={hold.tool for hold in status.holds},
        trouble=trouble,
        paging=paging,
    )
