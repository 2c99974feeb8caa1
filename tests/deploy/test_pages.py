"""The pages on deploying, monitoring and alerts, against the product."""

import re
import shlex

import pytest
import typer
import yaml

from tests.deploy.chart import FOLDER, LEAST, ROOT, RULES
from toolfleet.cli import app
from toolfleet.telemetry import metrics

DEPLOYING, MONITORING, RUNBOOK = ((ROOT / f"docs/{n}.md").read_text() for n in ("deploying", "monitoring", "runbook"))


def test_the_table_of_metrics_is_the_codes():
    worker = metrics.Metrics(["acme"])
    worker.waited(0, "high")
    worker.calls("", ""), worker.tenant_calls("", ""), worker.retries(""), worker.duration.observe(0, "")
    worker.updates(""), worker.output_drops(""), worker.waits("", "")
    worker.credentials("", ""), worker.credential_wait.observe(0, "")
    worker.holds.read = worker.held.read = lambda: {("", ""): 0}
    worker.forwarded(""), worker.used_store("", "", 1)
    for gauge in (worker.pool_workers, worker.pool_backlog, worker.pool_running):
        gauge.read = lambda: {("",): 0}
    worker.pool_info.read = lambda: {("", ""): 1}
    gateway = metrics.GatewayMetrics()
    gateway.requests("", ""), gateway.duration.observe(0, "")
    declared = {
        family.name + "_total" * (family.type == "counter"): (family.type, set(family.samples[0].labels) - {"le"})
        for family in [
            *worker.registry.collect(),
            *gateway.registry.collect(),
            *metrics.SupervisorMetrics().restarts.collect(),
        ]
    }
    rows = re.findall(r"^\| `(toolfleet_\w+)` \| (\w+) \|(.*?)\|", MONITORING, re.M)
    assert {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows} == declared


def test_figures_of_the_whole_fleet_are_never_added_up():
    names = re.findall(r"^\| `(\w+)`.*whole fleet", MONITORING, re.M)
    queries = "".join(path.read_text() for path in (FOLDER / "files").iterdir())
    for name in names:
        assert queries.count(name) == len(re.findall(rf"max(?: by \(.*?\) )?\({name}", queries)) > 0
    assert len(names) == 5


def test_the_runbook_has_a_section_for_each_alert():
    assert re.findall(r"^## (.*)", RUNBOOK, re.M) == [rule["alert"] for rule in RULES]


def test_the_runbook_quotes_real_log_lines():
    source = "".join(path.read_text() for path in (ROOT / "workers").rglob("*.py"))
    phrases = re.findall(r'"(.*?)"', re.sub(r"```.*?```", "", RUNBOOK, flags=re.S))[1:]
    assert phrases and [phrase for phrase in phrases if f'"{phrase}' not in source] == []


COMMANDS = re.findall(
    r"(?:^|-- )toolfleet (.*)",
    "".join([*re.findall(r"```sh\n(.*?)```", RUNBOOK + DEPLOYING, re.S), (FOLDER / "templates/NOTES.txt").read_text()]),
    re.M,
)


@pytest.mark.parametrize("line", sorted(set(COMMANDS)))
def test_the_commands_exist_with_those_arguments(line):
    command, words = typer.main.get_command(app), shlex.split(line.replace("REASON", "exception"))
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context("toolfleet", words)


@pytest.mark.parametrize("page", [DEPLOYING, MONITORING], ids=["deploying", "monitoring"])
def test_the_example_values_render(chart, page):
    (example,) = re.findall(r"```yaml\n(.*?)```", page, re.S)
    assert ("PrometheusRule", "alerts") in chart.render(LEAST | yaml.safe_load(example), files=())
