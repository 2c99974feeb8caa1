"""Every setting, once. Each has a flag and a TOOLFLEET_* variable."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from toolfleet.errors import UsageError
from toolfleet_contracts.decode import MAX_BYTES
from toolfleet_contracts.jsontext import MAX_DEPTH


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})", address.strip())
    if not match or int(match[3]) > 65535:
        raise ValueError("must be HOST:PORT, such as 127.0.0.1:9092")
    return match[1] or match[2], int(match[3])


def _address(address: str) -> str:
    split_address(address)
    return address.strip()


def _addresses(addresses: str) -> str:
    return ",".join(map(_address, addresses.split(",")))


def _redis_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme == "unix" or (parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0):
            return url
    except ValueError:
        pass  # its text may quote the password
    raise ValueError("must be a URL such as redis://127.0.0.1:6379/0")


def _web_url(url: str) -> str:
    if not re.match(r"https?://[^\s/@]+(/\S*)?$", url):
        raise ValueError("must be an http or https URL, with no user or password")
    return url


def _namespace(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise ValueError("must be up to 100 letters, digits, dots, hyphens or underscores")
    return name


_Keyword = BeforeValidator(lambda word: str(word).lower())


class Settings(BaseSettings):
    """Keyword arguments win over variables, and variables over these defaults."""

    model_config = SettingsConfigDict(
        env_prefix="TOOLFLEET_",
        env_ignore_empty=True,
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    kafka: Annotated[str, AfterValidator(_addresses)] = "127.0.0.1:9092"
    """Kafka's bootstrap servers, separated by commas."""
    redis: Annotated[str, AfterValidator(_redis_url)] = Field("redis://127.0.0.1:6379/0", repr=False)
    """The URL of the Redis that holds the ledger."""
    namespace: Annotated[str, AfterValidator(_namespace)] = "toolfleet"
    """Prefixes the topics, the consumer group and every Redis key."""
    http: Annotated[str, AfterValidator(_address)] = "127.0.0.1:9464"
    """Where a worker serves /metrics, /healthz and /readyz. Port 0 picks a free one."""
    concurrency: int = Field(1000, ge=1, le=100_000)
    """Handlers running at once in one worker."""
    processes: int = Field(1, ge=1, le=256)
    """Workers that `toolfleet worker` runs and supervises, behind one HTTP address."""
    lease_seconds: float = Field(15, ge=0.5, le=1800)
    """How long a silent worker keeps its claims and, from 6 up, its partitions."""
    drain_seconds: float = Field(25, ge=0)
    """How long running calls get after SIGTERM."""
    retention_seconds: float = Field(86_400, ge=1, le=1e9)
    """How long the ledger remembers a finished call."""
    allow_eviction: bool = False
    """Start even if Redis may evict keys, which can make a guarded call run twice."""
    policy: Path | None = None
    """The policy file, which is read again whenever it changes."""
    policy_function: str | None = None
    """A function that has the last word on each call, as module:attribute."""
    policy_function_seconds: float = Field(5, gt=0, le=300)
    """How long that function may take before the call is blocked."""
    approval_seconds: float = Field(86_400, gt=0, le=30 * 86_400)
    """How long a call waits for a person's decision."""
    webhook_url: Annotated[str, AfterValidator(_web_url)] | None = Field(None, repr=False)
    """Where to announce each call that waits for approval."""
    webhook_secret: str | None = Field(None, repr=False, min_length=16, validate_default=True)
    """The key that signs those announcements."""
    max_request_bytes: int = Field(MAX_BYTES, ge=1000, le=50_000_000)
    """The largest request."""
    max_reply_bytes: int = Field(MAX_BYTES, ge=1000, le=50_000_000)
    """The largest reply. A larger result is cut."""
    max_depth: int = Field(MAX_DEPTH, ge=2, le=128)
    """The deepest nesting in a request."""
    max_open_bytes: int = Field(64_000_000, ge=1000)
    """How many bytes of unfinished requests a worker takes on before it stops reading."""
    fetch_wait_seconds: float = Field(0.1, ge=0.001, le=5)
    """How long Kafka may hold a fetch that finds nothing."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _Keyword] = "info"
    """debug, info, warning or error."""
    log_format: Annotated[Literal["auto", "json", "text"], _Keyword] = "auto"
    """json, text, or auto: text on a terminal and JSON elsewhere."""

    @field_validator("webhook_secret")
    @classmethod
    def _webhooks_are_signed(cls, secret: str | None, info: ValidationInfo) -> str | None:
        if info.data.get("webhook_url") and not secret:
            raise ValueError("must be set when there is a webhook")
        return secret


def load_settings(**given: Any) -> Settings:
    """The settings, or a one-line error that names each wrong one. None means not given."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = str(problem["loc"][0])
            cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
            if problem["type"] == "extra_forbidden":
                problems.append(f"there is no setting named {name}")
            else:
                problems.append(f"{flag(name)} (TOOLFLEET_{name.upper()}) {cause}")
        raise UsageError("; ".join(problems)) from None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
