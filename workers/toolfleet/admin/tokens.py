"""Named tokens: who somebody is, and what they may see and do.

A token's secret gives a key, and the key gives the hash that the file holds. A session carries the key and an end,
signed with the hash's salt. So any process with the file can check a session, while the file alone cannot make one,
and a session alone can neither be prolonged nor used as a bearer token.
"""

import hashlib
import hmac
import json
import os
import re
import secrets
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError, model_validator

from toolfleet.errors import SetupError, UsageError
from toolfleet.policy.tomlfile import NotToml, read_toml
from toolfleet_contracts.words import MAX_NAME_LENGTH

Role = Literal["viewer", "approver", "admin", "caller"]
_Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
_OPERATORS: tuple[Role, ...] = ("viewer", "approver", "admin")


class Token(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: _Name
    role: Annotated[Role, BeforeValidator(lambda word: str(word).lower())]
    """A caller makes calls for its tenants and is no operator, so an agent's token cannot approve its own calls."""
    tenants: Annotated[frozenset[_Name], Field(min_length=1)] | None = None
    """None is every tenant."""
    allow_writes: StrictBool = False
    hash: str = Field(pattern=r"^[0-9a-f]{32}:[0-9a-f]{64}$", repr=False)

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.role == "caller" and not self.tenants:
            raise ValueError("a caller needs at least one tenant")
        if self.role != "caller" and self.allow_writes:
            raise ValueError("only a caller can be allowed writes")
        return self

    @property
    def only_tenant(self) -> str | None:
        return min(self.tenants) if self.tenants and len(self.tenants) == 1 else None

    def is_at_least(self, role: Role) -> bool:
        return self.role in _OPERATORS[_OPERATORS.index(role) :]

    def sees(self, tenant: str) -> bool:
        return self.tenants is None or tenant in self.tenants

    def may_approve(self, level: str) -> bool:
        return self.is_at_least("approver" if level == "user" else "admin")


def make_token(name: str, role: str, tenants: list[str] | None = None, allow_writes: bool = False) -> tuple[str, Token]:
    """A new secret, and what is kept of it."""
    secret = f"tf_{secrets.token_hex(32)}"
    fields = {"name": name, "role": role, "tenants": tenants, "allow_writes": allow_writes}
    return secret, _checked(fields | {"hash": f"{secrets.token_hex(16)}:{_digest(_key(secret))}"})


def add_token(path: Path, token: Token) -> None:
    """Append to the file, so that its comments stay. A new file is its owner's alone."""
    fields: dict[str, Any] = {"name": token.name, "role": token.role, "tenants": sorted(token.tenants or ())}
    fields |= {"allow_writes": token.allow_writes, "hash": token.hash}
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in fields.items() if value)
    block = f"\n[[tokens]]\n{''.join(lines)}".encode()
    try:
        with open(path, "ab+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.seek(0)
            parse_tokens(file.read() + block)
            file.write(block)
    except OSError as error:
        raise SetupError(f"cannot write the tokens file {path}: {error.strerror}") from None
    except UsageError as error:
        raise UsageError(f"cannot add to the tokens file {path}: {error}") from None


def parse_tokens(data: bytes) -> list[Token]:
    try:
        document = read_toml(data)
    except NotToml as error:
        raise UsageError(str(error)) from None
    blocks = document.pop("tokens", [])
    if document or not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise UsageError(
            f"{next(iter(document), 'tokens')!r} is out of place; each token starts with a line [[tokens]]"
        )
    tokens = [_checked(block, f"number {number}") for number, block in enumerate(blocks, 1)]
    for field in ("name", "hash"):
        counts = Counter(getattr(token, field) for token in tokens)
        if twin := next((token for token in tokens if counts[getattr(token, field)] > 1), None):
            raise UsageError(f"token {twin.name!r}: another token has the same {field}")
    return tokens


class Tokens:
    """The tokens in force: one, or those of a file, which is read at each use so that revoking takes effect at once.

    While the file is bad every look-up raises UsageError. Keeping the old tokens would undo a mistyped revocation.
    """

    def __init__(self, source: Path | Token) -> None:
        self._source = source
        self._data: bytes | None = None
        self._tokens: list[Token] = []
        self._problem = ""
        self.all()

    def all(self) -> list[Token]:
        if isinstance(self._source, Token):
            return [self._source]
        try:
            if (data := self._source.read_bytes()) != self._data:
                self._tokens, self._data = parse_tokens(data), data
        except (OSError, UsageError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise UsageError(f"cannot use the tokens file {self._source}: {cause}") from None
        self._problem = ""
        return self._tokens

    def is_new_problem(self, error: UsageError) -> bool:
        """True once for each way the file goes bad, so that a server need not log it for every request."""
        known, self._problem = self._problem, str(error)
        return known != self._problem

    def find(self, secret: str) -> Token | None:
        return self._holder(_key(secret))

    def find_bearer(self, authorization: str) -> Token | None:
        """The token that an HTTP Authorization header carries."""
        scheme, _, secret = authorization.partition(" ")
        token = self.find(secret)  # first, so that a bad file is reported whatever was sent
        return token if scheme.lower() == "bearer" else None

    def open_session(self, secret: str, ends: int) -> str | None:
        """A cookie's value, good until `ends`, in seconds since 1970. None if there is no such token."""
        token, claim = self.find(secret), f"{_key(secret)}.{ends}.{secrets.token_hex(8)}"
        return f"{claim}.{_signature(token, claim)}" if token else None

    def find_session(self, session: str, now: float) -> Token | None:
        match = re.fullmatch(r"(([0-9a-f]{64})\.([0-9]{1,12})\.[0-9a-f]{16})\.([0-9a-f]{64})", session)
        if not match or int(match[3]) <= now or not (token := self._holder(match[2])):
            return None
        return token if hmac.compare_digest(match[4], _signature(token, match[1])) else None

    def _holder(self, key: str) -> Token | None:
        digest = _digest(key)
        return next((token for token in self.all() if hmac.compare_digest(token.hash.partition(":")[2], digest)), None)


def _checked(fields: dict[str, Any], unnamed: str = "to create") -> Token:
    try:
        return Token.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = {
            "frozen_set_type": 'must be a list, such as ["acme"]',
            "too_short": "must name a tenant; leave it out for every tenant",
            "string_pattern_mismatch": "is not one that `toolfleet tokens create` wrote",
            "extra_forbidden": "is not a field; use name, role, tenants, allow_writes or hash",
            "string_too_short": "is empty",
            "missing": "is missing",
        }.get(problem["type"], problem["msg"].removeprefix("Value error, ").replace("Input should", "must"))
        where = "".join(f"{step} " for step in problem["loc"][:1])
        which = repr(fields["name"]) if fields.get("name") else unnamed
        raise UsageError(f"token {which}: {where}{cause}") from None


def _key(secret: str) -> str:
    return _digest(f"toolfleet key {secret.strip()}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()  # secrets are random: no need of a slow hash


def _signature(token: Token, claim: str) -> str:
    return hmac.new(token.hash.encode(), claim.encode(), "sha256").hexdigest()
