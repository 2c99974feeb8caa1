"""`worker`, `topics create` and `call`, as typed."""

import json

import pytest

from tests.support.fleet import APP


def assert_one_line(result, code, *phrases):
    """Apart from the log, there is one line, and it names the cause and the fix."""
    lines = [line for line in result.stderr.splitlines() if not line.startswith("{")]
    assert (result.returncode, result.stdout, len(lines)) == (code, "", 1), result.stderr
    assert lines[0].startswith("toolfleet: ") and "Traceback" not in result.stderr
    assert all(phrase in lines[0] for phrase in phrases), lines[0]


def test_call_prints_the_reply_and_the_same_id_replays(served):
    command = ["call", "write", "-", "--tenant", "acme", "--id", "typed", "--allow-writes"]
    value = "日本 \x1b[2J\x9b\u202e"
    results = [served.cli(*command, input=mark + json.dumps({"value": value})) for mark in ("", "\ufeff")]
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 2
    replies = [json.loads(result.stdout) for result in results]
    assert [(reply["replayed"], reply["content"]["value"]) for reply in replies] == [(False, value), (True, value)]
    assert "日本" in results[0].stdout and results[0].stdout.rstrip("\n").isprintable()
    assert len(served.journal.effects("typed")) == 1


@pytest.mark.parametrize(("words", "error"), [(["write"], "not_permitted"), (["read", "{oops"], "invalid_arguments")])
def test_call_prints_an_error_reply_and_exits_1(served, words, error):
    result = served.cli("call", *words, "--tenant", "acme")
    assert (result.returncode, json.loads(result.stdout)["error"]) == (1, error)


def test_call_without_a_reply_says_how_to_ask_again(served):
    result = served.cli("call", "read", '{"gate": "cli"}', "--tenant", "acme", "--id", "slow", "--timeout", "0.2")
    served.journal.open("cli")
    assert_one_line(result, 1, "may still run", "--id slow")


def test_call_with_an_empty_id_is_wrong_usage(fleet):
    assert_one_line(fleet.cli("call", "read", "--tenant", "acme", "--id", ""), 2, "id: must not be empty")


def test_topics_create_is_idempotent(fleet):
    namespace = fleet.topic("inner")  # so that they are deleted with the fleet's own
    first = fleet.cli("topics", "create", "--partitions", "3", "--namespace", namespace)
    second = fleet.cli("topics", "create", "--partitions", "2", "--replies", "mine", namespace=namespace)
    names = [f"{namespace}.{name}" for name in ("calls", "replies", "control", "audit", "dead", "overflow")]
    assert (first.returncode, second.returncode) == (0, 0)
    assert [line.split() for line in first.stdout.splitlines()] == [["created", name] for name in names]
    assert second.stdout.split() == [w for n in names for w in ("exists", n)] + ["created", f"{namespace}.replies.mine"]
    assert len(fleet.admin.list_topics(timeout=45).topics[names[0]].partitions) == 3


def test_topics_create_passes_on_why_kafka_refuses(fleet):
    result = fleet.cli("topics", "create", "--replication", "3", namespace=fleet.topic("wide"))
    assert_one_line(result, 1, "would not create", "replication factor")


@pytest.mark.parametrize("command", [["worker", APP], ["topics", "create"], ["call", "read", "--tenant", "a"]], ids=str)
def test_an_unreachable_kafka_is_one_line(fleet, closed_address, command):
    assert_one_line(fleet.cli(*command, kafka=closed_address), 1, f"cannot reach Kafka at {closed_address}", "--kafka")


def test_an_unreachable_redis_is_one_line_without_its_password(fleet, closed_address):
    result = fleet.cli("worker", APP, redis=f"redis://:hunter2@{closed_address}/0")
    assert_one_line(result, 1, "Redis", closed_address, "--redis")
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("command", [["worker", APP], ["call", "read", "--tenant", "a"]], ids=str)
def test_a_missing_topic_is_one_line(fleet, command):
    result = fleet.cli(*command, namespace=fleet.topic("none"))
    assert_one_line(result, 1, f"no topic {fleet.topic('none.calls')}", "toolfleet topics create")


def test_a_taken_http_port_is_one_line(served):
    assert_one_line(served.cli("worker", APP, http=served.workers[0].http), 1, "cannot listen on", "--http")


def test_every_wrong_setting_is_named_in_one_line(fleet):
    result = fleet.cli("worker", APP, "--concurrency", "many", lease_seconds=-1, redis="hunter2@nowhere", kafka="9092")
    assert_one_line(result, 2, "--concurrency", "TOOLFLEET_LEASE_SECONDS", "--redis", "HOST:PORT")
    assert "hunter2" not in result.stderr


TOOLBOX = "from toolfleet import Toolbox\nbox = Toolbox()\n"


@pytest.mark.parametrize(
    ("app", "source", "code", "phrases"),
    [
        ("absent:tools", None, 2, ["no module absent", "run from the folder"]),
        ("myapp.py", None, 2, ["module:attribute", "myapp:tools"]),
        ("needy:tools", "\nimport not_installed", 2, ["not_installed", "needy.py, line 2"]),
        ("garbled:tools", "def (", 2, ["SyntaxError", "garbled.py"]),
        ("misnamed:tools", TOOLBOX, 2, ["no Toolbox named tools", "misnamed:box"]),
        ("vague:box", TOOLBOX + "@box.tool()\ndef f(): 'Do.'", 2, ["effect has no default"]),
        ("hooked:box", TOOLBOX + "@box.on_startup\ndef f(): raise OSError('no\\npool')", 1, ["startup hook", "pool"]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_an_app_that_cannot_start_is_one_line(fleet, app, source, code, phrases):
    if source:
        (fleet.folder / f"{app.partition(':')[0]}.py").write_text(source)
    assert_one_line(fleet.cli("worker", app), code, *phrases)


def test_wrong_usage_exits_2(fleet):
    result = fleet.cli("call", "read")
    assert result.returncode == 2 and "--tenant" in result.stderr
