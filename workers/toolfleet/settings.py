"""Every setting, once. Each has a flag and a TOOLFLEET_* variable."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from toolfleet.errors import UsageError
from toolfleet_contracts.decode import MAX_BYTES
from toolfleet_contracts.jsontext import MAX_DEPTH

# These have no flag, which `ps` would show. Each can be read from a file instead, named by NAME_file.
SECRETS = ("kafka_password", "redis_password", "redis_sentinel_password", "webhook_secret")
DEFAULT_POOL = "default"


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


def split_extensions(text: str) -> dict[str, str]:
    """SASL extensions. RFC 7628 allows only letters in a name, and keeps `auth` for the token."""
    pairs = [re.fullmatch(r"(?!auth=)([A-Za-z]+)=([ -~]+)", pair.strip()) for pair in text.split(",")]
    extensions = {pair[1]: pair[2] for pair in pairs if pair}
    if len(extensions) != len(pairs):
        raise ValueError("must be name=value pairs, separated by commas; names are letters, differ, and are not auth")
    return extensions


def _extensions(text: str) -> str:
    split_extensions(text)
    return text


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


def _store_url(url: str) -> str:
    if not re.fullmatch(r"(s3|gs|az)://[\w.-]+(/[^\s?#]*)?|file:///[^?#]+", url):
        raise ValueError("must be a URL such as s3://BUCKET, gs://BUCKET, az://CONTAINER or file:///FOLDER")
    return url


def _namespace(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise ValueError("must be up to 100 letters, digits, dots, hyphens or underscores")
    return name


def pool_name(name: str) -> str:
    # It must suit a topic, in which a dot would be ambiguous, and a Kubernetes object.
    if not re.fullmatch(r"[a-z0-9]([a-z0-9_-]{0,38}[a-z0-9])?", name):
        raise ValueError("must be up to 40 small letters and digits, with any hyphens or underscores between them")
    return name


def _topic_part(name: str) -> str:
    # No dots: NS.replies.a.b could then be tenant a's as well as tenant a.b's.
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name):
        raise ValueError("must name tenants of up to 100 letters, digits, hyphens or underscores")
    return name


_Commas = BeforeValidator(
    lambda names: tuple(filter(None, map(str.strip, names.split(",")))) if isinstance(names, str) else names
)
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
    kafka_tls: bool = False
    """Reach Kafka over TLS. Naming a CA or a certificate turns it on too."""
    kafka_ca_file: Path | None = None
    """The CAs to trust for Kafka instead of the system's, as PEM."""
    kafka_cert_file: Path | None = None
    """The certificate to show Kafka, as PEM."""
    kafka_key_file: Path | None = None
    """Its unencrypted key, if that is not in the same file."""
    kafka_sasl: Annotated[Literal["plain", "scram-sha-256", "scram-sha-512", "oauthbearer"], _Keyword] | None = None
    """How to sign in to Kafka: plain, scram-sha-256, scram-sha-512 or oauthbearer."""
    kafka_username: str | None = None
    """The user, for plain and scram."""
    kafka_password_file: Path | None = None
    """A file that holds that user's password."""
    kafka_password: str | None = Field(None, repr=False)
    """The password itself. It has no flag."""
    kafka_token_hook: str | Callable[[], Any] | None = Field(None, repr=False)
    """For oauthbearer: a function that returns a token, as module:attribute."""
    kafka_sasl_extensions: Annotated[str, AfterValidator(_extensions)] | None = None
    """For oauthbearer: pairs to send with the token, as name=value, separated by commas."""
    kafka_compression: Annotated[Literal["zstd", "gzip", "none"], _Keyword] = "zstd"
    """How records over 256 kB are compressed: zstd, gzip or none."""
    redis: Annotated[str, AfterValidator(_redis_url)] = Field("redis://127.0.0.1:6379/0", repr=False)
    """The URL of the Redis that holds the ledger, or of any node of a Cluster. rediss:// is TLS."""
    redis_ca_file: Path | None = None
    """The CAs to trust for Redis instead of the system's, as PEM."""
    redis_cert_file: Path | None = None
    """The certificate to show Redis, as PEM."""
    redis_key_file: Path | None = None
    """Its unencrypted key, if that is not in the same file."""
    redis_username: str | None = None
    """The ACL user, if the URL names none."""
    redis_password_file: Path | None = None
    """A file that holds Redis' password."""
    redis_password: str | None = Field(None, repr=False)
    """The password itself. It has no flag."""
    redis_sentinels: Annotated[str, AfterValidator(_addresses)] | None = None
    """Sentinels' addresses, separated by commas. The URL's host is then the name of the primary that they watch."""
    redis_sentinel_password_file: Path | None = None
    """A file that holds the Sentinels' own password."""
    redis_sentinel_password: str | None = Field(None, repr=False)
    """The password itself. It has no flag."""
    namespace: Annotated[str, AfterValidator(_namespace)] = "toolfleet"
    """Prefixes the topics, the consumer group and every Redis key."""
    tenant_topics: Annotated[tuple[Annotated[str, AfterValidator(_topic_part)], ...], NoDecode, _Commas] = ()
    """Tenants that have topics of their own, separated by commas."""
    pool: Annotated[str, AfterValidator(pool_name)] = DEFAULT_POOL
    """The pool that a worker belongs to. Each has its own tools, topics and consumer group."""
    pool_build: str = Field("", max_length=200)
    """Names what is deployed in the pool, so that an autoscaler can see when the catalog is of an earlier build."""
    http: Annotated[str, AfterValidator(_address)] = "127.0.0.1:9464"
    """Where a worker serves /metrics, /healthz and /readyz. Port 0 picks a free one."""
    concurrency: int = Field(1000, ge=1, le=100_000)
    """Handlers running at once in one worker."""
    processes: int = Field(1, ge=1, le=256)
    """Workers that `toolfleet worker` runs and supervises, behind one HTTP address."""
    reload: bool = False
    """Import the app's modules again when they change. On by default in `toolfleet dev`."""
    lease_seconds: float = Field(15, ge=0.5, le=1800)
    """How long a silent worker keeps its claims and, from 6 up, its partitions."""
    drain_seconds: float = Field(25, ge=0)
    """How long running calls get after SIGTERM."""
    retention_seconds: float = Field(86_400, ge=1, le=1e9)
    """How long the ledger remembers a finished call."""
    allow_eviction: bool = False
    """Start even if Redis may evict keys, which can make a guarded call run twice."""
    replica_wait_seconds: float = Field(5, ge=0, le=300)
    """How long claims wait for a Redis replica that is gone or behind, before they go on without it. 0 never waits."""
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
    webhook_secret_file: Path | None = None
    """A file that holds the key that signs those announcements."""
    webhook_secret: str | None = Field(None, repr=False, min_length=16, validate_default=True)
    """The key itself. It has no flag."""
    max_request_bytes: int = Field(MAX_BYTES, ge=1000, le=50_000_000)
    """The largest request."""
    max_reply_bytes: int = Field(MAX_BYTES, ge=1000, le=50_000_000)
    """The largest reply. A larger result is stored or, with no store, cut."""
    store: Annotated[str, AfterValidator(_store_url)] | None = None
    """Where large results and files go: an s3://, gs://, az:// or file:// URL."""
    store_threshold_bytes: int = Field(80_000, ge=1000)
    """With a store, a larger result is stored, and its reply has a preview."""
    store_timeout_seconds: float = Field(10, gt=0, le=300)
    """How long the store may be silent, or take over 5 MB of an upload, before it counts as unavailable."""
    max_result_bytes: int = Field(50_000_000, ge=1000, le=1_000_000_000)
    """The largest stored result. A larger one is cut."""
    max_file_bytes: int = Field(1_000_000_000, ge=1, le=50_000_000_000)
    """The largest file."""
    max_depth: int = Field(MAX_DEPTH, ge=2, le=128)
    """The deepest nesting in a request."""
    max_open_bytes: int = Field(64_000_000, ge=1000)
    """How many bytes of unfinished requests a worker takes on. Large results may take twice as many."""
    fetch_wait_seconds: float = Field(0.1, ge=0.001, le=5)
    """How long Kafka may hold a fetch that finds nothing."""
    metric_tenants: Annotated[tuple[str, ...], NoDecode, _Commas] = ()
    """Tenants that get metrics of their own, separated by commas."""
    tracing: bool = False
    """Make OpenTelemetry spans."""
    trace_content: bool = False
    """Put arguments and results, without their secrets, on the spans."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _Keyword] = "info"
    """debug, info, warning or error."""
    log_format: Annotated[Literal["auto", "json", "text"], _Keyword] = "auto"
    """json, text, or auto: text on a terminal and JSON elsewhere."""

    @property
    def max_open_calls(self) -> int:
        """How many unfinished requests a worker takes on."""
        return 2 * self.concurrency + 1000

    @field_validator(*SECRETS, mode="before")
    @classmethod
    def _secrets_come_from_files(cls, given: Any, info: ValidationInfo) -> Any:
        if (file := info.data.get(name := f"{info.field_name}_file")) is None:
            return given
        try:
            secret = file.read_text(encoding="utf-8-sig").rstrip("\n")
        except (OSError, UnicodeError) as error:
            # Not even the path is quoted: people put the secret there by mistake.
            cause = getattr(error, "strerror", "not UTF-8")
            raise ValueError(f"cannot be read from the file that {named(name)} names: {cause}") from None
        if not secret:
            raise ValueError(f"is missing: the file that {named(name)} names is empty")
        if given not in (None, secret):  # both are set, and equal, when settings are passed to another process
            raise ValueError(f"is given, and so is {named(name)}; keep one")
        return secret

    @model_validator(mode="after")
    def _credentials_are_whole(self) -> Self:
        by_token = self.kafka_sasl == "oauthbearer"
        by_password = bool(self.kafka_sasl) and not by_token
        for name, used in (
            ("kafka_username", by_password),
            ("kafka_password", by_password),
            ("kafka_token_hook", by_token),
        ):
            if used and not getattr(self, name):
                raise ValueError(f"{named(name)} must be set for {self.kafka_sasl}")
            if getattr(self, name) and not self.kafka_sasl:
                raise ValueError(f"{named(name)} needs {named('kafka_sasl')}, to say how to sign in")
        if self.kafka_sasl_extensions and not by_token:
            raise ValueError(f"{named('kafka_sasl_extensions')} needs {named('kafka_sasl')} to be oauthbearer")
        for server in ("kafka", "redis"):
            if getattr(self, f"{server}_key_file") and not getattr(self, f"{server}_cert_file"):
                raise ValueError(f"{named(f'{server}_key_file')} needs {named(f'{server}_cert_file')}")
        if (self.redis_ca_file or self.redis_cert_file) and not self.redis.startswith("rediss:"):
            raise ValueError(f"{named('redis')} must start with rediss:// when a CA or a certificate is named for it")
        return self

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
            name = str(problem["loc"][0]) if problem["loc"] else ""
            cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
            if problem["type"] == "extra_forbidden":
                problems.append(f"there is no setting named {name}")
            else:
                problems.append(f"{named(name)} {cause}" if name else cause)
        raise UsageError("; ".join(problems)) from None


def named(name: str) -> str:
    """A setting, as an error names it."""
    variable = f"TOOLFLEET_{name.upper()}"
    return f"{variable} (or {variable}_FILE)" if name in SECRETS else f"{flag(name)} ({variable})"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
