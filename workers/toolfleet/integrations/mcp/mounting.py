"""An existing MCP server's tools as a toolbox."""

import difflib
import math
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, cast, get_args

import mcp_types as types
import structlog

from toolfleet.errors import SetupError
from toolfleet.integrations.mcp import mount_rules as rules
from toolfleet.integrations.mcp.mount_link import Down, Link
from toolfleet.integrations.mcp.mount_throttle import Throttled
from toolfleet.integrations.mcp.mount_transports import Command, Url, transport
from toolfleet.integrations.mcp.mount_users import UserLinks
from toolfleet.integrations.mcp.wording import KEY
from toolfleet.tools import Toolbox, ToolContext, ToolOutput
from toolfleet.tools.define.tool import Options
from toolfleet.tools.errors import DefinitionError, ToolError
from toolfleet_contracts import Effect

__all__ = ["mount"]

log = structlog.get_logger()
_NOT_FOR_MOUNTS = {"effect", "trust", "isolation", "processes", "memory_mb", "credentials"}


def mount(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    effects: Mapping[str, Effect] | None = None,
    trust_annotations: bool = False,
    errors_have_no_effect: bool = False,
    only: Collection[str] | None = None,
    names: Mapping[str, str] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    credential_headers: Mapping[str, str] | None = None,
    timeout: float = 30,
    connect_timeout: float = 30,
) -> Toolbox:
    """A toolbox that follows an MCP server's tools while it runs. Options name tools as the server does.

    Args:
        server: A command as a list, for stdio, or the URL of a streamable HTTP server.
        effects: Each tool's effect. The others are `external`.
        trust_annotations: For tools not in `effects`, take the effect and idempotence from the server's hints.
        errors_have_no_effect: You know that this server changes nothing in a call for which it reports an error.
        only: The tools to serve. All, when not given.
        names: Your own names for tools.
        options: For each tool, options of `Toolbox.add`, such as `timeout`, `retries` or `secret`.
        env: The command's whole environment.
        cwd: The command's working folder.
        headers: Sent with every HTTP request.
        credential_headers: Sent with calls, with the caller's credentials filled in: {"X-Key": "{github}"}.
        timeout: Seconds for one attempt of a call.
        connect_timeout: Seconds for the server to start answering, and to list its tools.
    """
    for option, seconds in {"timeout": timeout, "connect_timeout": connect_timeout}.items():
        if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
            raise DefinitionError(f"{option} is {seconds!r}; use a finite number of seconds above 0")
    for option, flag in {
        "trust_annotations": trust_annotations,
        "errors_have_no_effect": errors_have_no_effect,
    }.items():
        if not isinstance(flag, bool):
            raise DefinitionError(f"{option} is {flag!r}; use True or False")
    for name, effect in (effects or {}).items():
        if effect not in get_args(Effect):
            raise DefinitionError(f"effects[{name!r}] is {effect!r}; use one of {', '.join(get_args(Effect))}")
    for name, given in (options or {}).items():
        if refused := sorted(_NOT_FOR_MOUNTS & given.keys()):
            raise DefinitionError(f"options[{name!r}] cannot set {refused[0]}; remove it (effects go in effects=)")
    if isinstance(only, str):
        raise DefinitionError(f"only is text; use a list: [{only!r}]")
    reached = transport(server, env, cwd, headers)
    mounted = _Mount(
        server=reached,
        users=UserLinks(reached, credential_headers, connect_timeout) if credential_headers else None,
        effects=dict(effects or {}),
        trust_annotations=trust_annotations,
        errors_have_no_effect=errors_have_no_effect,
        only=None if only is None else set(only),
        names=dict(names or {}),
        options=dict(options or {}),
        timeout=timeout,
        connect_timeout=connect_timeout,
    )
    mounted.tools.on_startup(mounted.start)
    mounted.tools.on_shutdown(mounted.stop)
    return mounted.tools


@dataclass(kw_only=True, eq=False)
class _Mount:
    server: Command | Url
    users: UserLinks | None
    effects: dict[str, Effect]
    trust_annotations: bool
    errors_have_no_effect: bool
    only: set[str] | None
    names: dict[str, str]
    options: dict[str, Mapping[str, Any]]
    timeout: float
    connect_timeout: float
    tools: Toolbox = field(default_factory=lambda: Toolbox(providers=()))  # whoever includes it chooses them
    _link: Link | None = None
    _started: bool = False
    _served: dict[str, types.Tool] = field(default_factory=dict)  # by our name
    _skipped: dict[str, str] = field(default_factory=dict)  # by the server's

    async def start(self) -> None:
        self._started = False
        self._link = Link(self.server, self._follow, self.connect_timeout)
        await self._link.opened()

    async def stop(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            await link.close()
        if self.users:
            await self.users.close()

    def _follow(self, listed: list[types.Tool], malformed: dict[str, str]) -> None:
        """Make the toolbox match a listing. A wrong name in the options fails the start. Later faults are logged."""
        if not self._started:
            self._require({tool.name for tool in listed} | malformed.keys())
        wanted = [(self.names.get(t.name) or rules.local_name(t.name), t) for t in listed if self._wants(t.name)]
        skipped = {name: why for name, why in malformed.items() if self._wants(name)}
        uses = Counter(name for name, _ in wanted)
        served = {}
        for name, tool in wanted:
            try:
                if uses[name] > 1:
                    raise DefinitionError(f"{uses[name]} tools would be called {name!r}; set them apart with names=")
                if self._served.get(name) != tool:
                    self._add(name, tool)
                served[name] = tool
            except DefinitionError as error:
                skipped[tool.name] = str(error)
        for name in self._served.keys() - served.keys():
            self.tools.remove(name)
            log.info("mounted tool is gone", server=self.server.label, name=name)
        self._served = served
        for name, why in skipped.items():
            if not self._started and any(name in given for given in self._named().values()):
                raise SetupError(f"cannot mount {name!r} of {self.server.label}: {why}")
            if self._skipped.get(name) != why:
                log.error("mounted tool is skipped", server=self.server.label, name=name, reason=why)
        self._skipped, self._started = skipped, True

    def _wants(self, name: str) -> bool:
        return self.only is None or name in self.only

    def _named(self) -> dict[str, Collection[str]]:
        return {"effects": self.effects, "only": self.only or (), "names": self.names, "options": self.options}

    def _require(self, offered: set[str]) -> None:
        for option, given in self._named().items():
            for name in sorted(set(given) - offered):
                nearest = ", ".join(map(repr, difflib.get_close_matches(name, offered, 10, 0))) or "none"
                raise SetupError(
                    f"{option} names {name!r}, which {self.server.label} lacks; its tools include {nearest}"
                )

    def _add(self, name: str, tool: types.Tool) -> None:
        async def handler(ctx: ToolContext, arguments: dict[str, Any]) -> ToolOutput:
            return await self._call(tool.name, arguments, ctx)

        effect: Options
        if tool.name in self.effects:
            effect = {"effect": self.effects[tool.name]}
        else:
            effect = rules.hinted(tool.annotations if self.trust_annotations else None)
        options = {
            "description": tool.description or tool.title or tool.name,
            "output_schema": tool.output_schema,
            "timeout": self.timeout,
            "strict": False,  # the schema is not the operator's to mend
            "credentials": self.users.credentials if self.users else (),
            **effect,
            **self.options.get(tool.name, {}),
        }
        self.tools.add(name, handler, tool.input_schema, **cast(Options, options))
        if name != tool.name and tool.name not in self.names:
            log.info("mounted tool is renamed", server=self.server.label, name=tool.name, to=name)

    async def _call(self, name: str, arguments: dict[str, Any], ctx: ToolContext) -> ToolOutput:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(progress, total, message)

        try:
            if self._link is None:
                raise Down
            async with self.users.of(ctx) if self.users else nullcontext(self._link) as link:
                result = await link.call(name, arguments, {KEY: ctx.idempotency_key}, report)
        except ToolError:
            raise
        except Throttled as wait:
            # Without users' own credentials, all tenants spend one allowance.
            raise ToolError(str(wait), "backend", retry_after=wait.seconds, shared=not self.users) from None
        except Down:
            raise rules.not_sent() from None
        except Exception as error:
            raise rules.failure_of(error, self.errors_have_no_effect) from error
        return rules.output_of(result, self.errors_have_no_effect)
