"""A tool, and the options that define one."""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Required, TypedDict, get_args

from pydantic import BaseModel

from toolfleet.tools.arguments.digits import Digits
from toolfleet.tools.arguments.validation import Checked, Validator
from toolfleet.tools.context import ToolContext
from toolfleet.tools.define.credentials import checked_names
from toolfleet.tools.define.exclusion import Exclusive, check_exclusive, exclusion_keys
from toolfleet.tools.define.origin import Origin
from toolfleet.tools.define.ownership import Provenance
from toolfleet.tools.define.signature import Handler
from toolfleet.tools.errors import DefinitionError
from toolfleet.tools.secrets.marking import Secrets, find_secrets
from toolfleet_contracts import Effect, Trust, jsontext

RESERVED_PREFIX = "toolfleet_"
_LEAST_MEMORY_MB = 64
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")

Gate = Callable[[ToolContext], bool | Awaitable[bool]]


def is_name(name: object) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


class Options(TypedDict, total=False):
    effect: Required[Effect]
    """What the tool does to the world. It has no default."""
    description: str | None
    """What the model reads. The docstring, when not given."""
    timeout: float
    """Seconds for one attempt."""
    idempotent: bool
    """Running a call twice does no more than running it once."""
    trust: Trust
    """The trust of a plain return value."""
    check: Callable[..., Any] | None
    """Rules that a schema cannot express."""
    retries: int
    """Further attempts after a timeout or a transport failure, where another attempt is safe."""
    retry_delay: float
    """Seconds before the first retry. It doubles each time."""
    reconcile: Callable[..., Any] | None
    """Looks for the effect of an attempt whose end is unknown. Returns the result if it happened, else None."""
    isolation: Literal["process"] | None
    """With "process", the handler runs in a subprocess that is killed on timeout or cancellation."""
    processes: int
    """How many subprocesses an isolated tool has in each worker. Each runs one call at a time."""
    memory_mb: int | None
    """The most memory that each subprocess of an isolated tool may allocate."""
    rate: float | None
    """Attempts a second, across the fleet."""
    concurrency: int | None
    """Attempts running at once, across the fleet."""
    breaker: bool
    """Hold the tool's calls while its backend keeps failing, and probe it with one call at a time."""
    max_wait: float
    """Seconds that a call may wait for a `retry_after` or the breaker."""
    exclusive: Exclusive | None
    """Names of arguments, or a function of the arguments. A tenant's calls that share a value run one at a time."""
    secret: str | Sequence[str] | None
    """Arguments to keep out of audit entries, logs and listings: names, or paths such as "/card/number"."""
    credentials: Sequence[str]
    """Names of credentials to fetch before each attempt. The handler finds them in `ctx.credentials`."""
    scope: str | None
    """A label, such as a tenant or a project. A name has one tool in each scope."""
    available: Gate | None
    """Whether this caller has the tool. Asked at each listing and each call."""
    listed: bool
    """With False, the tool can be called but is left out of listings."""
    strict: bool
    """With False, the schema need not suit a provider's strict mode."""
    output_schema: dict[str, Any] | type[BaseModel] | None
    """Describes the result to callers. A pydantic model that the function is declared to return, when not given."""


@dataclass(slots=True, kw_only=True, eq=False, weakref_slot=True)
class Tool:
    name: str
    description: str
    effect: Effect
    timeout: float = 10
    idempotent: bool = False
    trust: Trust = "untrusted"
    check: Handler | None = None
    retries: int = 0
    retry_delay: float = 0.5
    reconcile: Handler | None = None
    origin: Origin | None = None
    """Set when the handler runs in a subprocess."""
    processes: int = 2
    memory_mb: int | None = None
    rate: float | None = None
    concurrency: int | None = None
    breaker: bool = False
    max_wait: float = 300
    exclusive: Exclusive | None = None
    secret: str | Sequence[str] | None = None
    secrets: Secrets | None = field(init=False)
    takes_files: bool = field(init=False)
    credentials: Sequence[str] = ()
    scope: str | None = None
    available: Gate | None = None
    listed: bool = True
    strict: bool = False
    output_schema: dict[str, Any] | None = None
    provenance: Provenance = field(default_factory=Provenance)
    fixed: dict[str, Any] = field(default_factory=dict, repr=False)
    """The keywords that a partial has bound, which `exclusive` and `secret` may name too."""
    handler: Handler
    validator: Validator

    def __post_init__(self) -> None:
        if not is_name(self.name):
            raise DefinitionError(
                "model providers refuse this name; use 1 to 64 ASCII letters, digits, _ or -, "
                "starting with a letter or _"
            )
        if self.effect not in get_args(Effect):
            raise DefinitionError(f"effect is {self.effect!r}; use one of {', '.join(get_args(Effect))}")
        if self.trust not in get_args(Trust):
            raise DefinitionError(f"trust is {self.trust!r}; use one of {', '.join(get_args(Trust))}")
        if type(self.timeout) not in (int, float) or not 0 < self.timeout < math.inf:
            raise DefinitionError(f"timeout is {self.timeout!r}; use a finite number of seconds above 0")
        if type(self.retries) is not int or self.retries < 0:
            raise DefinitionError(f"retries is {self.retries!r}; use a whole number, 0 or more")
        if type(self.retry_delay) not in (int, float) or not 0 < self.retry_delay < math.inf:
            raise DefinitionError(f"retry_delay is {self.retry_delay!r}; use a finite number of seconds above 0")
        if self.reconcile is not None and self.effect == "read":
            raise DefinitionError("a read has no effect to reconcile; remove reconcile, or change the effect")
        if type(self.processes) is not int or self.processes < 1:
            raise DefinitionError(f"processes is {self.processes!r}; use a whole number, 1 or more")
        if self.memory_mb is not None and (type(self.memory_mb) is not int or self.memory_mb < _LEAST_MEMORY_MB):
            raise DefinitionError(
                f"memory_mb is {self.memory_mb!r}; use a whole number, {_LEAST_MEMORY_MB} or more, as Python needs that"
            )
        if self.rate is not None and (type(self.rate) not in (int, float) or not 0 < self.rate < math.inf):
            raise DefinitionError(f"rate is {self.rate!r}; use a finite number of calls a second above 0")
        if self.concurrency is not None and (type(self.concurrency) is not int or self.concurrency < 1):
            raise DefinitionError(f"concurrency is {self.concurrency!r}; use a whole number, 1 or more")
        if not isinstance(self.breaker, bool):
            raise DefinitionError(f"breaker is {self.breaker!r}; use True or False")
        if type(self.max_wait) not in (int, float) or not 0 <= self.max_wait < math.inf:
            raise DefinitionError(f"max_wait is {self.max_wait!r}; use a finite number of seconds, 0 or more")
        if self.exclusive is not None:
            check_exclusive(self.exclusive, self.input_schema, self.fixed)
        self.secrets = find_secrets(self.secret, self.input_schema, self.fixed)
        self.takes_files = self.validator.takes_files
        self.credentials = checked_names(self.credentials)
        if not isinstance(self.idempotent, bool):
            raise DefinitionError(f"idempotent is {self.idempotent!r}; use True or False")
        if not isinstance(self.listed, bool):
            raise DefinitionError(f"listed is {self.listed!r}; use True or False")
        if self.scope is not None and not (isinstance(self.scope, str) and self.scope):
            raise DefinitionError(f"scope is {self.scope!r}; use text, such as a tenant's name")
        if not isinstance(self.description, str):
            raise DefinitionError(f"description is {self.description!r}; use text")

    @property
    def effectful(self) -> bool:
        return self.effect != "read"

    @property
    def guarded(self) -> bool:
        return self.effect != "read" and not self.idempotent

    @property
    def input_schema(self) -> dict[str, Any]:
        return self.validator.schema

    @property
    def limited(self) -> bool:
        return bool(self.rate or self.concurrency or self.exclusive)

    def exclusion_keys(self, arguments: dict[str, Any]) -> list[str]:
        return exclusion_keys(self.exclusive, self.input_schema, arguments, self.fixed) if self.exclusive else []

    def validate(
        self, value: dict[str, Any], max_depth: int = jsontext.MAX_DEPTH, digits: Digits | None = None
    ) -> Checked:
        """Never raises, and never changes `value`."""
        return self.validator.validate(value, max_depth, digits)
