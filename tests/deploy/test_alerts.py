"""promtool's rule tests, on the rules that the chart renders. Series have a sample a minute; we look at minute 40."""

import json
import re
import subprocess

from tests.deploy.chart import FOLDER, RULES, SERIES

OK, FAILED = 'calls_total{tool="pay",outcome="ok"}', 'calls_total{tool="pay",outcome="failed"}'
LETTERS, STARTS = 'dead_letters_total{reason="exception"}', "queue_wait_seconds_count"
HELD = 'calls_held{tool="pay",reason="breaker"}'
QUEUED, SERVING = 'pool_backlog_calls{pool="billing"}', 'pool_workers{pool="billing"}'
PUTS = 'store_operations_total{operation="put",outcome="unavailable"}'
BLIP = "1x38 0 0"
ONE = {"instance": "a"}


def waits(quick):
    """A hundred calls a minute, of which so many start within a second and the rest within a minute."""
    counts = {"1.0": quick, "30.0": quick, "60.0": 100, "+Inf": 100}
    return {f'queue_wait_seconds_bucket{{le="{bound}"}}': f"0+{count}x40" for bound, count in counts.items()}


def twice(name, first, second):
    return {name: first, f'{name}{{process="1"}}': second}


# For each alert: series that fire it, what its summary then holds, its own labels, and series that come close.
CASES = {
    "NoWorkers": ({"kafka_up": "1x30 stale"}, "No worker", {}, [{"kafka_up": "1x38 stale"}, {"kafka_up": "0x40"}]),
    "PoolDown": (
        {QUEUED: "0x30 9x10", SERVING: "2x20 0x20"},
        "billing has no worker. Calls that wait for it: 9",
        {"pool": "billing"},
        [{QUEUED: "9x40", SERVING: "1x40"}, {QUEUED: "0x40", SERVING: "0x40"}, {QUEUED: "0x37 9x3", SERVING: "0x40"}],
    ),
    "KafkaDown": (twice("kafka_up", "1x40", "1x30 0x10"), "Kafka: 1.", {}, [{"kafka_up": BLIP}]),
    "RedisDown": (twice("redis_up", "0x40", "1x30 0x10"), "Redis: 2.", {}, [{"redis_up": BLIP}]),
    "LedgerLost": ({"ledger_losses_total": "0x38 1 1"}, "repaired", {}, [{"ledger_losses_total": "0 0 1x38"}]),
    "LedgerRepairing": (
        {"ledger_repairing": "0x30 1x10", "ledger_repair_entries_left": "0x30 900x10"},
        "left: 900",
        {},
        [{"ledger_repairing": "0x39 1", "ledger_repair_entries_left": "0x39 900"}],
    ),
    "ReplicaMissing": (
        {"ledger_replicas_missing": "1x40"},
        "without: 1",
        {},
        [{"ledger_replicas_missing": "0x35 1x5"}],
    ),
    "Stalled": (
        {"backlog_calls": "7x40", STARTS: "0+5x20 100x20"},
        "None of 7",
        {},
        [
            {"backlog_calls": "7x40", STARTS: "0+5x40"},
            {"backlog_calls": "0x40", STARTS: "9x40"},
            {"backlog_calls": "7x40", STARTS: "9x40", HELD: "0x35 500x5"},
        ],
    ),
    "SlowToStart": (waits(90), "over 45s", {}, [waits(96)]),
    "ToolFailing": (
        {OK: "0+50x40", FAILED: "0+50x40"},
        "50% of the calls to pay",
        {"tool": "pay"},
        [
            {OK: "0+90x40", FAILED: "0+10x40"},
            {FAILED: "0+0.5x40"},
            {OK: "0+1x40", FAILED.replace("failed", "invalid_arguments"): "0+99x40"},
        ],
    ),
    "Backlog": (twice("backlog_calls", "6000x40", "6000x40"), "12000", {}, [{"backlog_calls": "0x30 50000x10"}]),
    "UnknownOutcomes": (twice("unresolved_calls", "3x40", "3x40"), ": 3.", {}, [{"unresolved_calls": "0x35 1x5"}]),
    "ApprovalsWaiting": (
        {"oldest_pending_approval_seconds": "4800+60x40"},
        "2h",
        {},
        [twice("oldest_pending_approval_seconds", "3000x40", "3000x40")],
    ),
    "ToolHeld": (
        {HELD: "0x20 3x20"},
        "pay are held, with the reason breaker",
        {"tool": "pay", "reason": "breaker"},
        [{HELD: "0x35 3x5"}, {HELD: "0x40"}],
    ),
    "DeadLetters": ({LETTERS: "0x35 1x5"}, "exception", {"reason": "exception"}, [{LETTERS: "0x10 4x30"}]),
    "UnreadableEntries": (
        {"unreadable_entries_total": "0x10 0+240x30"},
        "cannot read",
        {},
        [{"unreadable_entries_total": "0x30 0+240x10"}, {"unreadable_entries_total": "0x10 50x30"}],
    ),
    "StoreFailing": (
        {PUTS: "0x20 0+3x20"},
        "as unavailable",
        {"outcome": "unavailable"},
        [{PUTS: "0x20 4x20"}, {PUTS.replace("unavailable", "not_found"): "0+3x40"}],
    ),
    "CallRunningLong": (
        {"oldest_running_call_seconds": "0+60x40"},
        "40m 0s on a",
        ONE,
        [{"oldest_running_call_seconds": "800x40"}],
    ),
    "HandlersStuck": ({"handlers_stuck": "2x40"}, "on a: 2", ONE, [{"handlers_stuck": "0x30 2x10"}]),
    "LoopBlocked": ({"loop_lag_seconds": "0.5x40"}, "500ms", ONE, [{"loop_lag_seconds": "0x38 5 0"}]),
    "WorkerDown": ({"up": "1x20 0x20"}, "at a", ONE, [{"up": "1x35 0x5"}]),
    "WorkerRestarting": (
        {"process_start_time_seconds": "1x30 2 3 4x8"},
        "3 times",
        ONE,
        [{"process_start_time_seconds": "1x30 2x10"}],
    ),
    "Rebalancing": ({"rebalances_total": "0+1x40"}, "moving", {}, [{"rebalances_total": "0x30 2+2x10"}]),
    "PolicyInvalid": (twice("policy_valid", "1x40", "0x40"), "policy", {}, [{"policy_valid": BLIP}]),
}


def selector(labels):
    return ",".join(f'{name}="{value}"' for name, value in labels.items())


def inputs(series, fleet):
    for short, values in series.items():
        name, _, own = short.rstrip("}").partition("{")
        name = name if name in ("up", "process_start_time_seconds") else f"toolfleet_{name}"
        yield {"series": f"{name}{{{selector(fleet | ONE)},{own}}}", "values": values}


def case(alert, series, fleet, firing):
    query = f'ALERTS{{alertname="{alert}",alertstate="firing"}}'
    samples = [{"labels": f"ALERTS{{{selector(labels)}}}", "value": 1} for labels in firing]
    check = {"expr": query, "eval_time": "40m", "exp_samples": samples}
    return {"interval": "1m", "input_series": list(inputs(series, fleet)), "promql_expr_test": [check]}


def promtool_test(promtool, folder, rules, tests):
    (folder / "rules.json").write_text(json.dumps({"groups": [{"name": "toolfleet", "rules": rules}]}))
    (folder / "tests.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": tests}))
    return subprocess.run([promtool, "test", "rules", "tests.json"], cwd=folder, capture_output=True, text=True)


def test_every_alert_fires_and_stays_quiet(chart, need, tmp_path):
    rules = chart.render()["PrometheusRule", "alerts"]["spec"]["groups"][0]["rules"]
    assert {f"Toolfleet{name}" for name, (*_, quiet) in CASES.items() if quiet} == {rule["alert"] for rule in rules}
    tests = []
    for name, (series, _, labels, quiet) in CASES.items():
        (rule,) = [rule for rule in rules if rule["alert"] == f"Toolfleet{name}"]
        assert rule["annotations"]["runbook_url"] == f"https://example.com/runbook.md#{rule['alert'].lower()}"
        fired = SERIES | labels | rule["labels"] | {"alertname": rule["alert"], "alertstate": "firing"}
        tests += [case(rule["alert"], series, SERIES, [fired])]
        tests += [case(rule["alert"], near, SERIES, []) for near in quiet]
        if name != "NoWorkers":  # another fleet's trouble is not ours
            tests += [case(rule["alert"], series, SERIES | {"namespace": "other"}, [])]
    result = promtool_test(need("promtool"), tmp_path, rules, tests)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_summary_gives_the_right_figure(need, tmp_path):
    """promtool prints the alerts that a test did not expect, which is the only way to read part of a summary."""
    tests = [
        {
            "interval": "1m",
            "input_series": list(inputs(series, {"job": "toolfleet"})),
            "alert_rule_test": [{"alertname": f"Toolfleet{name}", "eval_time": "40m"}],
        }
        for name, (series, *_) in CASES.items()
    ]
    result = promtool_test(need("promtool"), tmp_path, RULES, tests)
    summaries = re.findall(r'summary="(.*)"', result.stdout + result.stderr)
    for summary, (_, phrase, *_) in zip(summaries, CASES.values(), strict=True):
        assert phrase in summary


def test_the_plain_rule_file_is_valid(need):
    subprocess.run([need("promtool"), "check", "rules", FOLDER / "files/alerts.yaml"], check=True)
