"""What the trail says of arguments that had to be repaired."""

import json
from decimal import Decimal

from tests.support.fleet import request
from toolfleet import Toolbox

WORKER = {"app": "tests.audit.test_repairs:tools"}

tools = Toolbox()


@tools.tool(effect="write")
def pay(amount: Decimal, times: int = 1, note: str = "") -> list:
    """Pay."""
    return [amount, times, note]


def test_repairs_are_listed_and_a_decimal_is_exact(served):
    text = '{}{"amount": 99999999999999.99, "times": "2", "note": "a\nb"}'
    sent = served.send("pay", text)
    assert served.reply(sent)["content"] == ["99999999999999.99", 2, "a\nb"]
    for entry in (*served.audit(sent, "proposed"), *served.audit(sent)):
        assert (entry["raw"], entry["arguments"]["amount"]) == (text, "99999999999999.99")
        assert entry["repairs"] == [
            "removed an empty object",
            "escaped a line break or control character in a string",
            "/times: decoded JSON that was sent as a string",
        ]


def test_a_number_in_the_request_itself_is_exact(served):
    fields = request("pay", {"amount": 0.5})
    served.send_raw(json.dumps(fields).replace('"amount": 0.5', '"amount": 99999999999999.99').encode())
    assert served.reply(fields)["content"][0] == "99999999999999.99"
