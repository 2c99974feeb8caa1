"""Moves a caller's bytes to and from the store: directly if it has access, and otherwise through the fleet."""

import asyncio
import base64
import hashlib
import os
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any

from toolfleet.settings import Settings
from toolfleet.store import errors
from toolfleet.store.errors import StoreError
from toolfleet.store.file import media_type_of, name_of
from toolfleet.store.objects import Objects, Owner
from toolfleet.store.spool import Source, Spool
from toolfleet_contracts import Reply, Stored
from toolfleet_contracts.stored import FETCH_TOOL, NOT_A_REF, Ref, is_media_type, name_problem

Fetchable = Reply | Stored | Mapping[str, Any] | str
_TRIES_PAST_OLD_WORKERS = 20


class Transfers:
    """`call` is `Client.call`, by which objects are fetched through the fleet."""

    def __init__(self, settings: Settings, call: Callable[..., Awaitable[Reply]]) -> None:
        self._settings = settings
        self._objects = Objects(settings)
        self._call = call

    async def upload(
        self, source: Source | AsyncIterable[bytes], name: str | None, media_type: str | None, owner: Owner
    ) -> Ref:
        if not self._settings.store:
            raise StoreError(f"an upload needs access to the store, and {errors.NO_STORE}", "unavailable")
        name = name_of(source) or "file" if name is None else name
        if problem := name_problem(name):
            raise StoreError(f"the name {problem}", "invalid")
        if not is_media_type(media_type := media_type or media_type_of(name)):
            raise StoreError("the media type must be like application/pdf, with no parameters", "invalid")
        limit = self._settings.max_file_bytes
        if isinstance(source, os.PathLike) and Path(source).stat().st_size > limit:
            raise errors.too_large(limit)
        # A copy, since the object's place depends on its hash, and a source may change or be readable only once.
        spool = await Spool.of_stream(source, limit)
        try:
            await self._objects.put(owner, ref := Ref(spool.size, spool.sha256, media_type, name), spool.chunks())
        finally:
            spool.discard()
        return ref

    def chunks(self, ref: Ref, tenant: str, user_id: str | None) -> AsyncGenerator[bytes]:
        """The last chunk is given only if the object's hash is right."""
        if self._settings.store:
            return self._objects.chunks(Owner.of(tenant, user_id), ref)
        return self._through_the_fleet(ref, tenant, user_id)

    async def save(self, ref: Ref, tenant: str, user_id: str | None, path: Path) -> None:
        """The path gets the whole object, or stays as it was."""
        partial = path.with_name(f".toolfleet-{secrets.token_hex(8)}.part")
        try:
            with partial.open("xb") as file:
                async with aclosing(self.chunks(ref, tenant, user_id)) as chunks:
                    async for chunk in chunks:
                        await asyncio.to_thread(file.write, chunk)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    async def _through_the_fleet(self, ref: Ref, tenant: str, user_id: str | None) -> AsyncGenerator[bytes]:
        hashed, offset = hashlib.sha256(), 0
        while True:
            hashed.update(chunk := await self._part(ref, offset, tenant, user_id))
            offset += len(chunk)
            if (last := offset >= ref.size or not chunk) and hashed.hexdigest() != ref.sha256:
                raise errors.damaged()
            yield chunk
            if last:
                return

    async def _part(self, ref: Ref, offset: int, tenant: str, user_id: str | None) -> bytes:
        for _ in range(_TRIES_PAST_OLD_WORKERS):
            try:
                reply = await self._call(
                    FETCH_TOOL, {"ref": str(ref), "offset": offset}, tenant=tenant, user_id=user_id
                )
            except TimeoutError:
                raise StoreError("the fleet did not send the object; is a worker running?", "unavailable") from None
            if reply.error != "unknown_tool":
                break
        if reply.ok and isinstance(reply.content, dict):
            return base64.b64decode(reply.content["data"])
        for known in (errors.not_found(), errors.damaged()):
            if str(known) in (reply.detail or ""):
                raise known
        raise StoreError(f"the fleet did not send the object: {reply.detail or reply.content}", "unavailable")


def ref_in(source: Fetchable) -> Ref:
    """For a reply: the ref of its stored result, or else of the file that is its content."""
    given: Any = source.stored or source.content if isinstance(source, Reply) else source
    text = given.ref if isinstance(given, Stored) else given.get("ref") if isinstance(given, Mapping) else given
    if (ref := Ref.parse(text)) is None:
        raise StoreError(f"this {NOT_A_REF}", "invalid")
    return ref
