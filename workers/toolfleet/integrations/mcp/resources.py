"""Files and stored results as MCP resources. They are linked from results, and never listed."""

import base64
from itertools import islice

from mcp import MCPError, types

from toolfleet.client.client import chunks_of
from toolfleet.client.connection import Connection
from toolfleet.errors import SetupError
from toolfleet.integrations.mcp.calls import Caller
from toolfleet.store.errors import StoreError
from toolfleet_contracts import Reply
from toolfleet_contracts.stored import NOT_A_REF, Ref, files_in
from toolfleet_contracts.trust import is_whole

SCHEME = "toolfleet://files/"
MAX_BYTES = 20_000_000  # MCP has no streaming: a resource is one message
_MOST_LINKS = 100


def links_in(reply: Reply) -> list[types.ResourceLink]:
    refs = dict.fromkeys(islice(files_in(reply.content), _MOST_LINKS))
    if reply.stored and not is_whole(reply) and (whole := Ref.parse(reply.stored.ref)):
        refs[whole] = None
    return [
        types.ResourceLink(uri=f"{SCHEME}{ref}", name=ref.file_name, mime_type=ref.media_type, size=ref.size)
        for ref in refs
    ]


async def list_none(*_: object) -> types.ListResourcesResult:
    return types.ListResourcesResult(resources=[])


async def read(connection: Connection, caller: Caller, uri: str) -> types.ReadResourceResult:
    if not uri.startswith(SCHEME) or (ref := Ref.parse(uri.removeprefix(SCHEME))) is None:
        raise MCPError(types.INVALID_PARAMS, f"what follows {SCHEME} {NOT_A_REF}")
    if ref.size > MAX_BYTES:
        said = f"it has {ref.size} bytes, and MCP gives at most {MAX_BYTES}; pass its ref to a tool, or download it"
        raise MCPError(types.INVALID_PARAMS, said)
    try:
        chunks = chunks_of(await connection.client(), str(ref), caller.tenant, caller.user_id)
        data = b"".join([chunk async for chunk in chunks])
    except SetupError as error:
        is_bad_ref = isinstance(error, StoreError) and error.reason == "not_found"
        raise MCPError(types.INVALID_PARAMS if is_bad_ref else types.INTERNAL_ERROR, str(error)) from None
    blob = types.BlobResourceContents(uri=uri, mime_type=ref.media_type, blob=base64.b64encode(data).decode())
    return types.ReadResourceResult(contents=[blob], ttl_ms=0, cache_scope="private")
