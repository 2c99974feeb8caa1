"""What follows a posted form: a redirect to a page that states the result, so that reload and Back repeat nothing."""

import asyncio
import hmac
import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Literal, NamedTuple

from starlette.responses import Response

Tone = Literal["good", "warn", "bad"]

_REMEMBERED = 1000
_LONGEST_NOTICE = 600


class Notice(NamedTuple):
    """A result that travels in a page's address. It is signed, so that a link from elsewhere cannot state one."""

    tone: Tone
    text: str

    def sealed(self, key: str) -> str:
        said = f"{self.tone}.{self.text[:_LONGEST_NOTICE]}"
        return f"{_signature(key, said)}.{said}"


def unsealed(sealed: str, key: str) -> Notice | None:
    signature, _, said = sealed.partition(".")
    if not hmac.compare_digest(signature.encode(errors="replace"), _signature(key, said).encode()):
        return None
    tone, _, text = said.partition(".")
    return Notice(tone, text)  # type: ignore[arg-type]


def _signature(key: str, said: str) -> str:
    return hmac.new(key.encode(), said.encode(errors="replace"), "sha256").hexdigest()[:20]


def is_local(address: str) -> bool:
    """Whether it is a path of this server, and so safe to redirect to."""
    return bool(re.fullmatch(r"/[a-z/-]*(\?[!-~]*)?", address)) and not address.startswith("//")


class Repeats:
    """Gives a form that is posted twice, as by a double click, the answer of its first time."""

    def __init__(self) -> None:
        self._answers = OrderedDict[Hashable, asyncio.Future[Response]]()

    async def answer(self, form: Hashable, act: Callable[[], Awaitable[Response]]) -> Response:
        if (first := self._answers.get(form)) is None:
            first = self._answers[form] = asyncio.ensure_future(act())
            first.add_done_callback(lambda done: self._keep_if_redirect(form, done))
            if len(self._answers) > _REMEMBERED:
                self._answers.popitem(last=False)
        return await asyncio.shield(first)  # the browser drops its first request, and the action must go on

    def _keep_if_redirect(self, form: Hashable, done: asyncio.Future[Response]) -> None:
        """After a failure the person may try again."""
        if done.cancelled() or done.exception() or done.result().status_code != 303:
            self._answers.pop(form, None)
