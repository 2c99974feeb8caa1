"""Announces a call that waits for approval, signed as the Standard Webhooks specification says."""

import asyncio
import hmac
import time
from base64 import b64decode, b64encode
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

import orjson
import structlog

log = structlog.get_logger()

_AT_ONCE = 4
_TIMEOUT_SECONDS = 5


def sign(secret: str, message_id: str, timestamp: int, body: bytes) -> str:
    key = b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
    return "v1," + b64encode(hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")).decode()


class Webhook:
    def __init__(self, url: str, secret: str) -> None:
        self._url = urlsplit(url)
        self._secret = secret
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def announce(self, ask: str) -> bool:
        """Whether the receiver took it. The same approval always has the same `webhook-id`."""
        async with self._turns:
            try:
                status = await asyncio.to_thread(self._post, ask)
            except (OSError, HTTPException, ValueError) as error:
                log.warning("the webhook failed; it will be tried again", cause=type(error).__name__)
                return False
        if not 200 <= status < 300:
            log.warning("the webhook failed; it will be tried again", cause=f"status {status}")
        return 200 <= status < 300

    def _post(self, ask: str) -> int:
        body, now = b'{"type":"approval.requested","data":%b}' % ask.encode(), int(time.time())
        message_id = orjson.loads(ask)["approval"].replace(".", "_")
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(now),
            "webhook-signature": sign(self._secret, message_id, now, body),
        }
        connect = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        with closing(connect(self._url.netloc, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("POST", self._url._replace(scheme="", netloc="").geturl() or "/", body, headers)
            return connection.getresponse().status
