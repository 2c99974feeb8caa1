"""The chart's list of pools."""

import re

import pytest
import yaml

from tests.deploy.chart import BILLING, LEAST, ROOT, SERIES, pods, variables
from tests.deploy.test_alerts import inputs, promtool_test

SEARCH = {"name": "search", "replicas": 3, "settings": {"concurrency": 5}, "keda": {"enabled": False}}


@pytest.fixture(scope="module")
def manifests(chart):
    return chart.render({"app": "", "pools": [BILLING | {"resources": {"limits": {"memory": "4Gi"}}}, SEARCH]})


def rules_of(manifests):
    return {rule["alert"]: rule["expr"] for rule in manifests["PrometheusRule", "alerts"]["spec"]["groups"][0]["rules"]}


def test_each_pool_has_its_own_pods_and_scaling(manifests):
    rendered = pods(manifests)
    default, billing, search, job = (
        rendered[name]["spec"]["containers"][0] for name in ("workers", "pool-billing", "pool-search", "topics")
    )
    assert (default["args"], billing["args"]) == (["worker"], ["worker", "billing:tools"])
    assert (billing["image"], billing["resources"]) == ("billing:7", {"limits": {"memory": "4Gi"}})
    assert job["args"][-2:] == ["--pool=billing", "--pool=search"]
    own = variables(rendered["pool-search"])
    assert (own["TOOLFLEET_POOL"], own["TOOLFLEET_CONCURRENCY"]) == ("search", "5")
    assert own["TOOLFLEET_MAX_OPEN_BYTES"] == "64000000" and "TOOLFLEET_POLICY" in own
    assert "SHOP_REGION" not in own and "envFrom" not in search
    assert "TOOLFLEET_CONCURRENCY" not in variables(rendered["workers"])
    assert manifests["ScaledObject", "pool-billing"]["spec"]["minReplicaCount"] == 0
    assert manifests["Deployment", "pool-search"]["spec"]["replicas"] == 3
    kinds = {kind for kind, component in manifests if component == "pool-search"}
    assert kinds == {"Deployment", "Service", "PodDisruptionBudget", "ServiceMonitor", "NetworkPolicy"}
    rules = rules_of(manifests)
    assert "pool-billing|pool-search|workers" in rules["ToolfleetToolFailing"]
    assert "pool-" not in rules["ToolfleetNoWorkers"] + rules["ToolfleetUnknownOutcomes"]


def test_a_release_can_add_a_pool_to_anothers_namespace(chart):
    theirs = 'namespace="core", job="core-toolfleet-workers"'
    added = chart.render({"workers": {"enabled": False}, "pools": [BILLING], "keda": {"defaultPoolSeries": theirs}})
    assert "workers" not in {component for _, component in added}
    assert theirs in added["ScaledObject", "pool-billing"]["spec"]["triggers"][0]["metadata"]["query"]
    assert "ToolfleetNoWorkers" not in rules_of(added)


def test_the_manuals_example_renders(chart):
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/pools.md").read_text(), re.S)
    assert ("ScaledObject", "pool-billing") in chart.render(LEAST | yaml.safe_load(example), files=())


def test_keda_starts_a_pool_that_has_work_or_a_new_image_and_lets_an_idle_one_go(manifests, need, tmp_path):
    query = manifests["ScaledObject", "pool-billing"]["spec"]["triggers"][0]["metadata"]["query"]
    current = variables(pods(manifests)["pool-billing"])["TOOLFLEET_POOL_BUILD"]

    def series(backlog=0, running=0, forwarded="7x5", build=current):
        values = {"pool_backlog_calls": f"{backlog}x5", "pool_running_calls": f"{running}x5"}
        found = {f'{name}{{pool="billing"}}': v for name, v in (values | {"forwarded_calls_total": forwarded}).items()}
        return found | {f'pool_info{{pool="billing",build="{build}"}}': "1x5", "kafka_up": "1x5"}

    cases = [(series(), [0]), (series(backlog=900), [900]), (series(running=4), [1]), (series(forwarded="0+9x5"), [1])]
    cases += [(series(build="earlier"), [1]), ({"kafka_up": "1x5"}, [1]), ({"up": "0x5"}, [])]
    tests = [
        {
            "interval": "1m",
            "input_series": list(inputs(given, SERIES)),
            "promql_expr_test": [
                {"expr": query, "eval_time": "5m", "exp_samples": [{"labels": "{}", "value": v} for v in values]}
            ],
        }
        for given, values in cases
    ]
    result = promtool_test(need("promtool"), tmp_path, [], tests)
    assert result.returncode == 0, result.stdout + result.stderr
