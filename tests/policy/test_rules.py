import asyncio
import itertools
import json

import pytest

from tests.policy.governed_app import tools
from toolfleet.policy.decision import ACTIONS
from toolfleet.policy.file import parse_policy
from toolfleet.settings import Settings
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.offline import explain
from toolfleet_contracts import Request

YES, NO, DOUBT = "applies", "does not apply", "cannot tell"


def judge(rules, tool="write", arguments=None, **fields):
    lines = ["[[rules]]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in rule.items()) for rule in rules]
    policy = PolicyFile(None)
    policy.current = parse_policy("".join(lines).encode())
    fields = {"id": "1", "tenant": "acme", "allow_writes": True, "tool": tool, "arguments": arguments} | fields
    return asyncio.run(explain(Request(**fields), tools, policy, Settings()))


@pytest.mark.parametrize(
    ("when", "value", "result"),
    [
        ("arguments.x > 500", 501, YES),
        ("arguments.x > 500", 500, NO),
        ("arguments.x>=500", 500.0, YES),
        ("arguments.x > 0.1", 0.1, NO),
        ("arguments.x < -1", -2, YES),
        (f"arguments.x > {10**40}", 10**40 + 1, YES),
        (f"arguments.x > {10**40}", 10**40, NO),
        ("arguments.x in [1, 2.5]", 1.0, YES),
        *(("arguments.x > 500", odd, DOUBT) for odd in ("900", "1", None, True, {}, [], [1, 900])),
        ("arguments.x > 500", [600, 900], YES),
        ("any arguments.x > 500", [1, "?", [900]], YES),
        ("any arguments.x > 500", [1, "?"], DOUBT),
        ("any arguments.x > 500", [], NO),
        ("any arguments.x > 500", None, DOUBT),
        ("all arguments.x > 500", [900, 1, "?"], NO),
        ("all arguments.x > 500", [], YES),
        ("all arguments.x.y > 500", [{"y": 900}, {}], DOUBT),
        ("arguments.x.'a.b' == 1", {"a.b": 1}, YES),
        ("arguments.x.y == 1", 1, DOUBT),
        ("arguments.x == true", 1, DOUBT),
        ("Arguments.x == TRUE", True, YES),
        ("arguments.x != 'a'", 1, DOUBT),
        ("ANY arguments.x NOT  IN ['a', 'b']", ["a", "c"], YES),
        ("arguments.x == 'a*'", "ab", NO),
        ("arguments.x matches 'a[*]'", "ab", NO),
        ("arguments.x matches 'a[*]'", "a*", YES),
        ("arguments.x matches '*rm*'", "a\nrm\nb", YES),
        ("arguments.x does not match ['*@a.test', '*@b.test']", "me@b.test", NO),
        ("arguments.x is missing", None, YES),
        ("arguments.x is present", [], YES),
        ("arguments.x == 'caf\xe9'", "cafe\u0301", DOUBT),
        ("arguments.x == 'Москва'", "Москва", YES),
        ("arguments.x == 'Москва'", "москва", DOUBT),
        ("arguments.x == 'Paris'", "Минск", NO),
        ("arguments.x == 'cop'", "\u0441\u043e\u0440", DOUBT),
        *(
            ("arguments.x == 'evil'", twin, DOUBT)
            for twin in ("EVIL", " evil\n", "ev\u200bil", "\uff45vil", "\u0435vil", "e\u03bdil", "evil\0")
        ),
    ],
)
def test_a_condition(when, value, result):
    assert judge([{"when": when, "action": "block"}], arguments={"x": value})["steps"][0]["result"] == result


@pytest.mark.parametrize(
    ("tool", "when", "arguments", "result"),
    [
        ("refund", "arguments.amount > 500", {}, YES),
        ("refund", "arguments.amount > 500", {"amount": "500.00000000000000000000000000000001"}, YES),
        ("refund", "arguments.amount > 500", {"amount": "500.00"}, NO),
        ("refund", "arguments.amount > 500", '```json\n{"amount": 6e2}\n```', YES),
        ("refund", "arguments.amount > 500", {"amount": None}, DOUBT),
        ("refund", "arguments.to == 'evil'", {"to": "#evil"}, YES),
        ("order", "any arguments.items.price > 500", {"items": [{"price": 1}, {}]}, YES),
        ("order", "any arguments.items.price > 500", {"items": '[{"price": 1}]'}, NO),
        ("order", "arguments.grandTotal > 500", {}, YES),
        ("order", "arguments.speed == 'fast'", {}, YES),
        ("order", "arguments.code == 'open'", {}, YES),
    ],
)
def test_arguments_are_judged_as_the_handler_would_get_them(tool, when, arguments, result):
    assert judge([{"when": when, "action": "block"}], tool, arguments)["steps"][0]["result"] == result


@pytest.mark.parametrize(
    ("rule", "fields", "result"),
    [
        ({"tenant": ["x", "ac*"], "tool": "w?ite", "effect": "WRITE"}, {}, YES),
        ({"tenant": "acm"}, {}, NO),
        ({"effect": ["read", "external"]}, {}, NO),
        ({"user": "bob"}, {"user_id": "ann"}, NO),
        ({"user": "bob"}, {"user_id": ""}, DOUBT),
        ({"user": "bob"}, {}, DOUBT),
        ({"user": "bob", "when": "user is present"}, {}, NO),
        ({"when": "context.plan == 'free'"}, {"context": {"plan": "free"}}, YES),
        ({"when": "context.plan == 'free'"}, {"arguments": {"context": {"plan": "paid"}}}, DOUBT),
    ],
)
def test_whom_a_rule_is_for(rule, fields, result):
    assert judge([rule | {"action": "block"}], **fields)["steps"][0]["result"] == result


@pytest.mark.parametrize("tool", ["write", "external"])
def test_a_doubt_gives_the_strictest_verdict_that_settling_it_could(tool):
    for first, second in itertools.product(ACTIONS, repeat=2):
        rules = [{"when": "arguments.a == true", "action": first}, {"when": "arguments.b == true", "action": second}]
        pairs = itertools.product([True, False, None], repeat=2)
        got = {(a, b): judge(rules, tool, {"a": a, "b": b})["action"] for a, b in pairs}
        assert (got[True, True], got[False, True]) == (first, second)
        assert got[False, False] == {"write": "allow", "external": "ask_user"}[tool]
        for pair, action in got.items():
            settled = itertools.product(*([True, False] if known is None else [known] for known in pair))
            assert action == max((got[way] for way in settled), key=ACTIONS.index)


def test_the_reason_names_the_doubt_but_not_the_value():
    report = judge([{"when": "arguments.x > 5", "action": "block", "reason": "too much"}], arguments={"x": "secret"})
    assert report["reason"] == "too much (to be safe: arguments.x is not a number)"


def test_no_rule_lifts_allow_writes_or_validation():
    assert judge([{"action": "allow"}], allow_writes=False)["error"] == "not_permitted"
    assert judge([{"action": "allow"}], "refund", {"amount": "NaN"})["error"] == "invalid_arguments"
