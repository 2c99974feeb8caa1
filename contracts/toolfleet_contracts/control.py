"""Messages that every worker reads."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from toolfleet_contracts.request import Version
from toolfleet_contracts.words import Name


class Cancel(BaseModel):
    """Cancels the requests of one call that were sent before it."""

    model_config = ConfigDict(strict=True)

    v: Version = 1
    type: Literal["cancel"]
    tenant: Name
    id: Name
