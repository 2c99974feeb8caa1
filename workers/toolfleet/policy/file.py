"""The policy file."""

import tomllib
from functools import cached_property

from pydantic import BaseModel, ConfigDict, ValidationError

from toolfleet.policy.quotas import Quota

EVERY_TENANT = "*"


class PolicyError(ValueError):
    """The text is no policy. The message is one line that names the place."""


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tenants: dict[str, Quota] = {}

    @cached_property
    def _quotas(self) -> tuple[dict[str, Quota], Quota]:
        default = self.tenants.get(EVERY_TENANT, Quota())
        own = {name: default.model_copy(update=q.model_dump(exclude_unset=True)) for name, q in self.tenants.items()}
        return own, default

    def quota(self, tenant: str) -> Quota:
        """What is set for the tenant, over what is set for every tenant."""
        own, default = self._quotas
        return own.get(tenant, default)


def parse_policy(data: bytes) -> Policy:
    try:
        return Policy.model_validate(tomllib.loads(data.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise PolicyError("it is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise PolicyError(f"it is not valid TOML: {error}") from None
    except ValidationError as error:
        raise PolicyError("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())) from None
