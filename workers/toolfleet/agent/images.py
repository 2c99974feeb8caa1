"""Brings a stored result's images back into its reply, since a model can look only at what is in its messages."""

import base64
from contextlib import suppress

from toolfleet.client import BlockingClient, Client
from toolfleet.store.errors import StoreError
from toolfleet_contracts import Image, Reply, Stored

_LARGEST_IMAGE = 3_750_000  # 5 MB in base64, which is the most that some providers take
_ALL_IMAGES = 15_000_000


async def with_images(client: Client, reply: Reply, user_id: str | None) -> Reply:
    """An image that cannot be fetched stays left out, and the model is told so."""
    for image in _wanted(reply):
        with suppress(StoreError):
            reply = _with(reply, image, await client.fetch(image, tenant=reply.tenant, user_id=user_id))
    return reply


def with_images_blocking(client: BlockingClient, reply: Reply, user_id: str | None) -> Reply:
    for image in _wanted(reply):
        with suppress(StoreError):
            reply = _with(reply, image, client.fetch(image, tenant=reply.tenant, user_id=user_id))
    return reply


def _wanted(reply: Reply) -> list[Stored]:
    wanted, bytes_left = [], _ALL_IMAGES
    for image in reply.stored_images or ():
        if image.bytes <= min(_LARGEST_IMAGE, bytes_left):
            wanted.append(image)
            bytes_left -= image.bytes
    return wanted


def _with(reply: Reply, stored: Stored, data: bytes) -> Reply:
    images = [*reply.images, Image(media_type=stored.media_type, data=base64.b64encode(data).decode())]
    return reply.model_copy(update={"images": images, "images_left_out": reply.images_left_out - 1})
