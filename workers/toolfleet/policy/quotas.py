"""How much of the fleet a tenant may use."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Keyword = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class Quota(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    weight: float = Field(1, gt=0)
    """The tenant's share of a worker's slots while others wait too."""
    rate: float | None = Field(None, gt=0)
    """Attempts a second, across the fleet."""
    concurrency: int | None = Field(None, ge=1)
    """Attempts running at once, across the fleet."""
    waiting: int | None = Field(None, ge=1)
    """Calls that wait for approval at once. One more is refused."""
    over_limit: Annotated[Literal["wait", "refuse"], Keyword] = "wait"
