import json
import re
import shlex
import subprocess

from tests.support.fleet import ROOT, TOOLFLEET


def toolfleet(*arguments):
    return subprocess.run([*TOOLFLEET, *arguments], capture_output=True, text=True, cwd=ROOT, timeout=60)


def test_the_documented_check():
    page = (ROOT / "docs/policy.md").read_text().replace("\\\n", "")
    command, output = re.search(r"```console\n\$ toolfleet (.*?)\n(.*?)```", page, re.S).groups()
    assert toolfleet(*shlex.split(command)).stdout == output


def test_with_no_app_and_a_function():
    options = "--effect write --tenant a --user-id bob --json --policy examples/policy.toml --policy-function"
    done = toolfleet("policy", "check", "refund", '{"cents": 5}', *options.split(), "tests.policy.governed_app:decide")
    report = json.loads(done.stdout)
    assert (report["action"], report["error"], report["reason"]) == ("block", "not_permitted", "not bob")
    assert [step["result"] for step in report["steps"]] == ["does not apply"] * 3 + ["applies"] * 2


def test_a_bad_file_exits_2_and_its_text_stays_text(tmp_path):
    (tmp_path / "p.toml").write_text('[[rules]]\nname = "\\u001b[2J"')
    done = toolfleet("policy", "check", "--policy", tmp_path / "p.toml")
    assert done.returncode == 2 and "action is missing" in done.stderr and "\x1b" not in done.stderr
