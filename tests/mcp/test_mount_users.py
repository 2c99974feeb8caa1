"""A mounted server that is called with each user's own credential."""

import asyncio
import json
import time
from email.utils import formatdate
from functools import partial

import pytest
import uvicorn
from mcp import Client, types
from mcp.server.lowlevel import Server
from structlog.testing import capture_logs

from tests.mcp.mount_support import until
from toolfleet import AuthRequired, Toolbox, testing
from toolfleet.integrations.mcp import mount_link, mount_users
from toolfleet.integrations.mcp.mounting import mount
from toolfleet.tools.errors import DefinitionError
from toolfleet.worker.scheduling.hold_table import HoldTable


class Backend:
    """It notes who each call came from: by its header, and by the cookie that its connection was first given."""

    def __init__(self):
        self.calls, self.revoked = [], set()
        self.busy_until, self.retry_after = 0, None
        self._app = Server("users", on_list_tools=self._list, on_call_tool=self._call).streamable_http_app()

    async def _list(self, *_):
        return types.ListToolsResult(tools=[types.Tool(name="who", input_schema={"type": "object"})])

    async def _call(self, ctx, params):
        headers = ctx.request.headers
        self.calls.append((params.arguments["user"], *map(headers.get, ("authorization", "cookie", "x-team"))))
        return types.CallToolResult(content=[types.TextContent(text=f"you sent {headers['authorization']}")])

    async def __call__(self, scope, receive, send):
        headers = dict(scope.get("headers", ()))
        token = headers.get(b"authorization", b"").split(b" ")[-1]

        async def with_cookie(message):
            if message["type"] == "http.response.start" and b"cookie" not in headers:
                message["headers"] = [*message.get("headers", ()), (b"set-cookie", b"first=" + token)]
            await send(message)

        if time.time() < self.busy_until:
            told = [(b"retry-after", self.retry_after.encode())] if self.retry_after else []
            await send({"type": "http.response.start", "status": 429, "headers": told})
            return await send({"type": "http.response.body"})
        if token.decode() not in self.revoked:
            return await self._app(scope, receive, with_cookie)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})


@pytest.fixture
async def backend():
    config = uvicorn.Config(backend := Backend(), "127.0.0.1", 0, log_config=None, timeout_graceful_shutdown=1)
    serving = asyncio.create_task((server := uvicorn.Server(config)).serve())
    await until(lambda: server.started)
    backend.url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/mcp"
    yield backend
    server.should_exit = True
    await serving


def token_of(ctx):
    if ctx.user_id == "new":
        raise AuthRequired("https://example.com/connect")
    return "two\nlines" if ctx.user_id == "odd" else f"planted-{ctx.user_id}"


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_one_user_s_token_never_serves_another_s_call(backend, mode, monkeypatch):
    monkeypatch.setattr(mount_link, "Client", partial(Client, mode=mode))
    monkeypatch.setattr(mount_users, "_MOST_IDLE", 2)
    shared, own = {"authorization": "Bearer service", "X-Team": "red"}, {"Authorization": "Bearer {github}"}
    tools = Toolbox()
    tools.credential("github")(token_of)
    tools.include(mount(backend.url, effects={"who": "write"}, headers=shared, credential_headers=own))

    def call(user):
        return testing.run(tools, "who", {"user": user}, user_id=user, allow_writes=True)

    users = ["ann", "bo", "cy"] * 2
    with capture_logs() as logs:
        async with tools.running():
            for _ in range(2):  # the second time, one connection has been closed
                assert {r.content for r in await asyncio.gather(*map(call, users))} == {"you sent Bearer [redacted]"}
            assert (await call("new")).error == "auth_required"
            assert "one line of ASCII" in (await call("odd")).detail

            assert (await call("ann")).ok
            backend.revoked.add("planted-ann")
            for refused in (await call("ann"), await call("ann")):  # over an open connection, and a new one
                assert refused.error == "failed" and "HTTP 401" in refused.detail
    expected = [(user, f"Bearer planted-{user}", f"first=planted-{user}", "red") for user in [*users, *users, "ann"]]
    assert sorted(backend.calls) == sorted(expected)
    assert "planted" not in json.dumps(logs, default=repr)


@pytest.mark.parametrize(("mode", "own"), [("legacy", None), ("auto", None), ("auto", {"Authorization": "{github}"})])
async def test_a_429_is_a_retry_after(backend, mode, own, monkeypatch):
    monkeypatch.setattr(mount_link, "Client", partial(Client, mode=mode))
    monkeypatch.setattr(mount_link, "_RELIST_SECONDS", 0.05)  # so that a listing is refused too
    tools, options = Toolbox(), {"effects": {"who": "write"}, "options": {"who": {"max_wait": 1.5}}}
    tools.credential("github")(token_of)
    tools.include(mount(backend.url, headers={"Authorization": "service"}, credential_headers=own, **options))

    def call(user):
        return testing.run(tools, "who", {"user": user}, user_id=user, allow_writes=True)

    with capture_logs() as logs:
        async with tools.running():

            def relent(*arguments, hold=HoldTable.retry_after):
                backend.busy_until = time.time() + 0.5  # counted from the refusal
                hold(*arguments)

            backend.busy_until, backend.retry_after = time.time() + 60, "1"
            with monkeypatch.context() as patch:
                patch.setattr(HoldTable, "retry_after", relent)
                waited = await call("ann")
            assert (waited.ok, waited.attempts, len(backend.calls)) == (True, 2, 1)

            backend.busy_until = time.time() + 60
            for backend.retry_after, seconds in [("30", 30), (formatdate(time.time() + 90), 90), ("-1", 5), (None, 5)]:
                told = await call("ann")
                assert (told.error, told.retryable) == ("failed", True) and "429" in told.detail
                assert told.retry_after_ms == pytest.approx(seconds * 1000, rel=0.3)
            backend.busy_until = 0
    assert len(backend.calls) == 1 and not [line for line in logs if "down" in line["event"]]


@pytest.mark.parametrize(
    ("server", "headers", "words"),
    [
        (["program"], {"A": "{github}"}, "only to a URL"),
        ("http://127.0.0.1/mcp", {"A": "Bearer planted"}, "names a credential"),
        ("http://127.0.0.1/mcp", {"A": "{github}\n"}, "one line"),
    ],
)
def test_wrong_headers_are_refused(server, headers, words):
    with pytest.raises(DefinitionError, match=words):
        mount(server, credential_headers=headers)
