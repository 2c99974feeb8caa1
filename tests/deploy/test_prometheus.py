"""A real Prometheus scrapes a loaded fleet, and answers the dashboard, the alerts and KEDA."""

import json
import re
from string import Template

from tests.deploy.chart import SERIES
from tests.deploy.servers import Prometheus
from tests.support.fleet import request
from tests.support.waiting import eventually

POLICY = '[[rules]]\nname = "wires"\ntool = "wire"\naction = "ask_admin"\nreason = "it is money"\n'
VARIABLES = {"job": SERIES["job"], "namespace": ".*", "tool": ".*", "__rate_interval": "5m"}


def test_every_query_finds_data(chart, need, make_fleet, tmp_path):
    manifests = chart.render()
    dashboard = json.loads(manifests["ConfigMap", "dashboard"]["data"]["toolfleet.json"])
    queries = {
        (panel["title"], target["legendFormat"]): Template(target["expr"]).substitute(VARIABLES)
        for panel in dashboard["panels"]
        for target in panel.get("targets", ())
    }
    rules = manifests["PrometheusRule", "alerts"]["spec"]
    selectors = {found for rule in rules["groups"][0]["rules"] for found in re.findall(r"\w+\{.*?\}", rule["expr"])}
    keda = manifests["ScaledObject", "workers"]["spec"]["triggers"][0]["metadata"]["query"]
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    (tmp_path / "policy.toml").write_text(POLICY)

    # Two worker processes behind one address, so that a figure of the whole fleet is reported twice.
    store = (tmp_path / "store").as_uri()
    fleet = make_fleet(policy=tmp_path / "policy.toml", concurrency=4, metric_tenants="acme", store=store)
    fleet.create_pool("search")
    fleet.start_worker("tests.pools.apps:search", pool="search", wait=False)
    supervisor = fleet.start_worker("tests.languages.app:tools", processes=2, wait=False)
    target = {"targets": [supervisor.wait_log("supervising")["http"]], "labels": {"namespace": SERIES["namespace"]}}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(tmp_path / "rules.json")],
        "scrape_configs": [{"job_name": SERIES["job"], "static_configs": [target]}],
    }
    with Prometheus(need("prometheus"), tmp_path / "prometheus", config) as prometheus:

        def shows(title, value):
            eventually(lambda: prometheus.values(queries[title, title]) == [value], f"{title} to be {value}")

        supervisor.wait_log("ready", 2)
        shows("Workers", 2)  # before the dead letter, so that its counter is seen to rise
        waiting = fleet.send("wire")
        assert fleet.cli("tools", "pause", "upsert").returncode == 0
        eventually(lambda: len(prometheus.values("toolfleet_holds")) == 2, "both workers to know of the pause")
        fleet.expect_unanswered(waiting.id, fleet.send("upsert").id)
        fleet.journal.open("published")
        fleet.send("publish", {"needs": "time", "gate": "published"})
        fleet.reply(fleet.send("write", {"fail": "backend"}))
        for title, value in {"Kafka": 1, "Redis": 1, "Unknown outcomes": 1, "Approvals": 1}.items():
            shows(title, value)

        def load_and_look():
            scripts = [("read", {}), ("write", {}), ("read", {"fail": "other"})]
            scripts += [("read_retried", {"fail": "unreachable", "fail_times": 1})]
            fleet.send_all([request(tool, script) for tool, script in scripts * 10])
            fleet.send("read", priority="high")
            fleet.settle()
            empty[:] = [query for query in empty if not prometheus.values(query)]
            return not empty

        empty = [*queries.values(), *selectors]
        try:
            eventually(load_and_look, "every query to return data", timeout=60)
        except AssertionError as error:
            error.add_note("\n".join(empty))
            raise
        for variable in dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert prometheus.ask(f"label/{label}/values", **{"match[]": Template(series).substitute(VARIABLES)})

        for partition in (0, 1):
            fleet.send_all([request("read", {"gate": "go"}) for _ in range(20)], partition=partition)
        eventually(lambda: prometheus.values(keda) == [40 - 2 * 4], "KEDA to see the calls that have no slot")
        fleet.journal.open("go")
        eventually(lambda: prometheus.values(keda) == [0], "KEDA to see the backlog gone")

        assert {rule["health"] for rule in prometheus.ask("rules")["groups"][0]["rules"]} == {"ok"}
        alerts = prometheus.ask("alerts")["alerts"]
        assert {a["labels"]["alertname"] for a in alerts if a["state"] == "firing"} == {"ToolfleetDeadLetters"}
        assert "ToolfleetUnknownOutcomes" in {a["labels"]["alertname"] for a in alerts}
    assert supervisor.stop() == 0
