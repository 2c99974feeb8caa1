from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, SecretStr

from toolfleet import Toolbox
from toolfleet.policy import Verdict

tools = Toolbox()


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclass
class Item:
    price: Decimal = Decimal(900)


class Order(BaseModel):
    items: list[Item] = []
    total: int = Field(900, alias="grandTotal", exclude=True)
    speed: Speed = Speed.FAST
    code: SecretStr = SecretStr("open")


@tools.tool(effect="write")
def refund(amount: Decimal | None = Decimal(900), to: Annotated[str, AfterValidator(lambda to: to.lstrip("#"))] = ""):
    raise AssertionError("no handler runs in a check")


@tools.tool(effect="write")
def order(order: Order):
    raise AssertionError("no handler runs in a check")


for effect in ("read", "write", "external"):
    tools.add(effect, lambda ctx, arguments: None, input_schema={"type": "object"}, effect=effect)


def decide(call):
    if call.user_id == "crash":
        raise SystemExit(1)
    return Verdict("block", f"not {call.user_id}") if call.user_id else None
