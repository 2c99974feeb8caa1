"""Announces each call that waits for approval, signed as the Standard Webhooks specification says."""

import asyncio
import hmac
import time
from base64 import b64decode, b64encode
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

import orjson
import structlog

from toolfleet.errors import UsageError
from toolfleet.ledger.approvals import Announcement, Parked
from toolfleet.ledger.failures import LedgerError

log = structlog.get_logger()

_AT_ONCE = 4
_TIMEOUT_SECONDS = 5
_IDLE_SECONDS = 0.5
_SHORTEST_KEY_BYTES = 16


def _key_of(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode(errors="surrogateescape")
    text = secret.removeprefix("whsec_").strip().rstrip("=")
    with suppress(ValueError):
        if len(key := b64decode(text + "=" * (-len(text) % 4), validate=True)) >= _SHORTEST_KEY_BYTES:
            return key
    raise UsageError(
        "TOOLFLEET_WEBHOOK_SECRET starts with whsec_, "
        f"so the rest must be at least {_SHORTEST_KEY_BYTES} bytes in base64"
    )


class Webhook:
    def __init__(self, url: str, secret: str) -> None:
        try:
            self._url = urlsplit(url)
            usable = url.isascii() and self._url.hostname and self._url.port != 0
        except ValueError:
            usable = False
        if not usable:  # the URL is not quoted, since it may hold a secret
            raise UsageError("--webhook-url (TOOLFLEET_WEBHOOK_URL) must be ASCII, with a valid host and port")
        self._key = _key_of(secret)
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def run(self, parked: Parked) -> None:
        while True:
            announcements = []
            with suppress(LedgerError):
                announcements = await parked.announcements()
            await asyncio.gather(*(self._announce(parked, announcement) for announcement in announcements))
            if not announcements:
                await asyncio.sleep(_IDLE_SECONDS)

    async def _announce(self, parked: Parked, announcement: Announcement) -> None:
        try:
            async with self._turns:
                status = await asyncio.to_thread(self._post, announcement)
        except (OSError, HTTPException, ValueError) as error:
            log.warning("the webhook failed; it will be tried again", cause=type(error).__name__)
            return
        if not 200 <= status < 300:
            log.warning("the webhook failed; it will be tried again", cause=f"status {status}")
            return
        with suppress(LedgerError):  # then it is sent again, under the same webhook-id
            await parked.announced(announcement)

    def _post(self, announcement: Announcement) -> int:
        url, ask, now = self._url, announcement.ask, int(time.time())
        event = {"type": "approval.requested", "timestamp": orjson.loads(ask)["asked_at"], "data": orjson.Fragment(ask)}
        body, message_id = orjson.dumps(event), announcement.token.replace(".", "_")  # a dot separates what is signed
        signature = hmac.digest(self._key, f"{message_id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(now),
            "webhook-signature": f"v1,{b64encode(signature).decode()}",
        }
        connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
        with closing(connect(url.netloc, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("POST", (url.path or "/") + (f"?{url.query}" if url.query else ""), body, headers)
            return connection.getresponse().status
