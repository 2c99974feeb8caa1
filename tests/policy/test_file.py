import re
from pathlib import Path

import pytest

from examples import shop
from tests.policy.governed_app import tools
from toolfleet.policy.file import parse_policy
from toolfleet.policy.review import review
from toolfleet.policy.syntax import PolicyError

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples/policy.toml").read_text()


def test_the_examples_are_sound():
    assert review(parse_policy(EXAMPLE.encode()).rules, shop.tools) == []
    (documented,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/policy.md").read_text(), re.S)
    assert len(parse_policy(documented.encode()).rules) == 2


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + EXAMPLE.replace("\n", "\r\n").rstrip(),
        re.sub(r"(?m)^\w+ =|^\[+\w+|ask_\w+", lambda word: word[0].upper(), EXAMPLE),
    ],
    ids=["windows", "capitals"],
)
def test_a_file_as_people_save_it_reads_the_same(text):
    assert parse_policy(text.encode()) == parse_policy(EXAMPLE.encode())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (EXAMPLE.encode("utf-16"), "save it as UTF-8"),
        (EXAMPLE.encode("utf-16-le"), "save it as UTF-8"),
        (EXAMPLE.replace("\n", "\r").encode(), "line endings"),
        ("[[rules]]\naction = \u201cblock\u201d".encode(), "line 2.*curly quotes"),
        ("[[rules]]\naction\xa0= 'block'".encode(), r"line 2.*U\+00A0 \(no-break space\)"),
        ("[[rules]]\nreason =\u202f'say \u201cno\u201d'".encode(), "line 2.*narrow no-break space"),
        ("[[rules]]\n\u2060action = 'block'".encode(), "line 2.*word joiner"),
        ("\ufeff\r\n".encode(), "it is empty"),
        (f"```toml\n{EXAMPLE}```".encode(), "Markdown fence"),
        (b"[[rule]]", "did you mean rules"),
        (b"[rules]", "double brackets"),
        (b"[[rules]]\n[[Rules]]", "another letter case"),
        (b"[[rules]]", "rule 1: action is missing"),
        (b"[[rules]]\naction = 'alow'", "rule 1: action: .*did you mean allow"),
        (b"[tenants.a]\nrat = 1", "tenants.a: rat is not a key; did you mean rate"),
        (b"[tenants.a]\nrate = 0", "tenants.a.rate: "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(data, cause):
    with pytest.raises(PolicyError, match=cause):
        parse_policy(data)


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("tools = 'x'", "did you mean tool"),
        ("tool = []", "tool: must be text"),
        ("effect = 'writes'", "effect: .*did you mean write"),
        ("arguments.amount = 5", "write a condition"),
        ("when = 'argument.x > 5'", "did you mean arguments"),
        ("when = 'arguments > 5'", "name a part"),
        ("when = 'arguments.x = 5'", "use one of .*=="),
        ("when = 'arguments.x[0] > 5'", "no positions"),
        ("when = 'arguments.x > 1,500'", "one number"),
        ("when = 'arguments.x > 5 and arguments.y > 5'", "make when a list"),
        ("when = 'arguments.x > 5 # or less'", "cannot read"),
        ("when = 'arguments.x > nan'", "finite"),
        ("when = 'arguments.x > \"5\"'", "needs a number"),
        ("when = 'arguments.x in [1, \"a\"]'", "only text"),
        ("when = 'arguments.x == \u201ca\u201d'", "curly quotes"),
    ],
)
def test_an_error_names_the_rule_and_the_fix(line, fix):
    with pytest.raises(PolicyError, match=f'^rule 2 "mine": .*{fix}'):
        parse_policy(f"[[rules]]\naction='block'\n[[rules]]\nname='mine'\naction='block'\n{line}".encode())


@pytest.mark.parametrize(
    ("rules", "warning"),
    [
        (["tool='refnd'"], "no tool refnd; did you mean refund"),
        (["tool='refund'\neffect='read'"], "none of its tools"),
        (["tool='refund'\nwhen='arguments.amont > 5'"], "did you mean amount"),
        (["tool='order'\nwhen='any arguments.items.prize > 5'"], "did you mean price"),
        (["tool='order'\nwhen='any arguments.items.price > 5'"], None),
        (["when='arguments.amount > 5'"], "order has no arguments.amount, so"),
        (["when=['arguments.amount is present', 'arguments.amount > 5']"], None),
        (["", "tool='read'"], "rule 2 is never reached: rule 1"),
        (["tool='re*'", "tool='read'\nuser='a'"], "never reached"),
        (["tool='read'", "tool='re*'"], None),
        (["when='context.n > 5'", "when='context.n > 9'"], "never reached"),
        (["when='context.n > 9'", "when='context.n > 5'"], None),
        (["when='context.n > 5'", "when='context.n >= 5'"], None),
    ],
)
def test_warnings(rules, warning):
    policy = parse_policy("".join(f"[[rules]]\naction='block'\n{rule}\n" for rule in rules).encode())
    found = review(policy.rules, tools)
    assert [warning in text for text in found] == [True] if warning else found == []
