"""What the chart renders, and what it refuses."""

import json
import re
import tomllib

import pytest
import yaml

from tests.deploy.chart import EVERYTHING, FOLDER, LEAST, ROOT, RULES, SERIES, pods, variables
from toolfleet.settings import SECRETS, Settings

SECRET = {"name": "some", "key": "thing"}


@pytest.fixture(scope="module")
def everything(chart):
    return chart.render()


@pytest.mark.parametrize(("values", "files"), [(LEAST, []), ({}, [EVERYTHING])], ids=["least", "everything"])
def test_lint(chart, values, files):
    result = chart.run("lint", "--strict", values=values, files=files)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_chart_keeps_up_with_the_product():
    schema = json.loads((FOLDER / "values.schema.json").read_text())
    the_charts_own = {"http", "policy", "pool", "pool_build", "reload"}
    assert set(schema["definitions"]["setting"]["enum"]) == set(Settings.model_fields) - the_charts_own
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((FOLDER / "Chart.yaml").read_text())["appVersion"] == version


def test_by_default_there_are_only_workers_and_their_topics(chart):
    manifests = chart.render(LEAST, files=())
    workers = {(kind, "workers") for kind in ("Deployment", "Service", "PodDisruptionBudget")}
    assert set(manifests) == workers | {("Job", "topics")}
    grace = pods(manifests)["workers"]["spec"]["terminationGracePeriodSeconds"]
    assert grace == Settings().drain_seconds + 20


def test_with_a_store_pods_have_room_for_files(chart):
    def sizes(**values):
        found = pods(chart.render(LEAST | values, files=()))
        return {part: pod["spec"]["volumes"][0]["emptyDir"]["sizeLimit"] for part, pod in found.items()}

    settings = LEAST["settings"] | {"store": "s3://bucket/shop", "max_file_bytes": 100 << 20, "processes": 2}
    assert sizes() == {"workers": "256Mi", "topics": "256Mi"}
    assert sizes(settings=settings) == {"workers": "3456Mi", "topics": "256Mi"}
    assert sizes(settings=settings, tmpSizeLimit="1Gi")["workers"] == "1Gi"


def test_the_grace_period_follows_the_drain(everything):
    assert pods(everything)["workers"]["spec"]["terminationGracePeriodSeconds"] == 81


def test_every_pod_is_confined(everything):
    assert set(pods(everything)) == {"workers", "topics", "console", "mcp", "gateway"}
    for pod in pods(everything).values():
        assert pod["spec"]["enableServiceLinks"] is pod["spec"]["automountServiceAccountToken"] is False
        assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


def test_a_pod_gets_only_the_secrets_that_it_uses(chart):
    admin = {"settings": {"kafka_username": "admin"}, "secrets": {"kafka_password_file": SECRET | {"name": "admin"}}}
    values = {"settings": {"kafka_username": "worker"}, "secrets": {"kafka_password_file": SECRET}, "topics": admin}
    rendered = pods(chart.render(values))
    held = {name: set(re.findall(r'"(some|admin|servers|hooks|tools)"', json.dumps(p))) for name, p in rendered.items()}
    assert held == {
        "workers": {"some", "servers", "hooks", "tools"},
        "console": {"some", "servers"},
        "mcp": {"some"},
        "gateway": {"some"},
        "topics": {"admin"},
    }
    assert variables(rendered["topics"])["TOOLFLEET_KAFKA_USERNAME"] == "admin"


def test_each_selector_finds_its_own_pods_alone(everything):
    labels = {name: pod["metadata"]["labels"] for name, pod in pods(everything).items()}
    for (kind, component), manifest in everything.items():
        spec = manifest.get("spec", {})
        if selector := spec.get("selector") or spec.get("podSelector"):
            wanted = selector.get("matchLabels", selector).items()
            assert [name for name in labels if wanted <= labels[name].items()] == [component], kind


def test_prometheus_and_keda_find_the_workers(everything):
    monitor, service = everything["ServiceMonitor", "workers"], everything["Service", "workers"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert monitor["metadata"]["labels"]["release"] == "monitoring"
    assert {"namespace": service["metadata"]["namespace"], "job": service["metadata"]["name"]} == SERIES
    workers, scaled = everything["Deployment", "workers"], everything["ScaledObject", "workers"]["spec"]
    assert scaled["scaleTargetRef"]["name"] == workers["metadata"]["name"]
    assert "replicas" not in workers["spec"]  # or each upgrade would undo the scaling


def test_keda_stops_at_the_partitions(chart):
    scaled = chart.render({"settings": {"processes": 3}, "topics": {"partitions": 14}})["ScaledObject", "workers"]
    assert scaled["spec"]["maxReplicaCount"] == 4


def test_no_peers_means_nobody(everything):
    assert "ingress" not in everything["NetworkPolicy", "console"]["spec"]
    assert everything["NetworkPolicy", "mcp"]["spec"]["ingress"][0]["from"] == [{"podSelector": {}}]


def test_the_gateway_has_replicas_that_its_callers_and_prometheus_reach(everything):
    assert everything["Deployment", "gateway"]["spec"]["replicas"] == 2
    (workers,), (gateway,) = (everything["NetworkPolicy", name]["spec"]["ingress"] for name in ("workers", "gateway"))
    assert gateway["from"] == [{"podSelector": {}}, *workers["from"]]
    monitor, service = everything["ServiceMonitor", "gateway"], everything["Service", "gateway"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()


def test_an_alert_can_be_changed_or_left_out(chart):
    backlog = {"threshold": 2_000_000, "for": "1h", "labels": {"severity": "critical"}}
    overrides = {"ToolfleetBacklog": backlog, "ToolfleetRebalancing": {"enabled": False}}
    (group,) = chart.render({"alerts": {"overrides": overrides}})["PrometheusRule", "alerts"]["spec"]["groups"]
    rules = {rule["alert"]: rule for rule in group["rules"]}
    assert set(rules) == {rule["alert"] for rule in RULES} - {"ToolfleetRebalancing"}
    rule = rules["ToolfleetBacklog"]
    assert (rule["expr"].rpartition(")")[2], rule["for"], rule["labels"]) == (" > 2000000", "1h", backlog["labels"])


REFUSED = [
    ({"image": ""}, "set image"),
    ({"app": "app.py"}, "/app"),
    ({"worker": {}}, "'worker' not allowed"),
    ({"settings": {"concurency": 5}}, "concurency"),
    ({"settings": {"kafka": None}}, "say where Kafka is"),
    ({"settings": {"redis": None}}, "say where Redis is"),
    ({"settings": {"redis": "redis://:hush-hush@redis"}}, "settings.redis holds a secret"),
    *(({"settings": {name: "hush-hush"}}, f"settings.{name} holds a secret") for name in SECRETS),
    ({"secrets": {"redis": SECRET}}, "in both settings and secrets"),
    ({"secrets": {"redis_password_file": {"name": "some"}}}, "key"),
    ({"policy": {"text": "#", "existingConfigMap": "policy"}}, "keep one"),
    ({"workers": {"replicas": 7}, "settings": {"processes": 2}}, "7 pods of 2 processes are more workers than the 12"),
    ({"console": {"enabled": True}}, "set console.tokensSecret"),
    ({"gateway": {"enabled": True}}, "set gateway.tokensSecret"),
    ({"mcp": {"enabled": True}}, "set mcp.tokensSecret"),
    ({"keda": {"enabled": True}}, "set keda.prometheusUrl"),
    ({"keda": {"minReplicas": 0}}, "/keda/minReplicas"),
    ({"keda": {"enabled": True, "maxReplicas": 13}}, "more workers than the 12"),
    ({"keda": {"enabled": True, "maxReplicas": 1}}, "above keda.maxReplicas"),
    ({"alerts": {"enabled": True, "overrides": {"Backlog": {}}}}, "no alert named Backlog"),
    ({"alerts": {"enabled": True, "overrides": {"ToolfleetNoWorkers": {"threshold": 1}}}}, "has no threshold"),
    ({"pools": [{"name": "a"}, {"name": "a"}]}, "pools has a twice"),
    ({"pools": [{"name": "default"}]}, "/pools/0/name"),
    ({"pools": [{"name": "a" * 30}], "fullnameOverride": "b" * 30}, "over 63 characters"),
    ({"workers": {"enabled": False}}, "there are no pools"),
    ({"workers": {"enabled": False}, "pools": [{"name": "a"}], "keda": {"enabled": True}}, "keda.defaultPoolSeries"),
    ({"networkPolicy": {"enabled": True}, "serviceMonitor": {"enabled": True}}, "keep Prometheus out"),
]


@pytest.mark.parametrize(("values", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_wrong_values_are_refused_with_their_cause(chart, values, cause):
    settings = {name: value for name, value in (LEAST["settings"] | values.get("settings", {})).items() if value}
    result = chart.run("template", "shop", values=LEAST | values | {"settings": settings})
    assert result.returncode and cause in result.stderr and "hush-hush" not in result.stderr, result.stderr
