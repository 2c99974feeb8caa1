"""A real kube-apiserver judges the manifests, as a strict server-side dry run and then as a real install.

The three custom kinds get definitions of our own that accept any spec, so only their metadata is judged.
"""

import json

from tests.deploy.chart import BILLING, EVERYTHING, LEAST, pods
from tests.deploy.servers import ApiServer, Etcd
from tests.support.waiting import eventually

CUSTOM = {
    "ServiceMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
    "ScaledObject": "keda.sh/v1alpha1",
}


def route(version, kind):
    plural = f"{kind.lower()}s".replace("cys", "cies")
    return f"/{'apis' if '/' in version else 'api'}/{version}/namespaces/agents/{plural}"


def define(server, kind, api):
    (group, version), plural = api.split("/"), f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": anything}}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    assert server.request("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)[0] == 201


def test_the_api_server_accepts_every_manifest(chart, need, tmp_path):
    everything = chart.render({"pools": [BILLING]})
    manifests = [*everything.values(), *chart.render(LEAST | {"fullnameOverride": "a" * 70}, files=()).values()]
    etcd = Etcd(need("etcd"), tmp_path / "etcd")
    with etcd, ApiServer(need("kube-apiserver"), tmp_path / "api", etcd) as server:

        def submit(manifest):
            path = route(manifest["apiVersion"], manifest["kind"])
            return server.request(f"{path}?dryRun=All&fieldValidation=Strict", manifest)

        for kind, api in CUSTOM.items():
            define(server, kind, api)
        restricted = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        assert server.request("/api/v1/namespaces", {"metadata": {"name": "agents", "labels": restricted}})[0] == 201
        assert server.request(route("v1", "ServiceAccount"), {"metadata": {"name": "default"}})[0] == 201
        eventually(lambda: all(server.request(route(api, kind))[0] == 200 for kind, api in CUSTOM.items()), "the kinds")

        bare = [{"apiVersion": "v1", "kind": "Pod", **pod} for pod in pods(everything).values()]
        for pod in bare:
            pod["metadata"] = pod["metadata"] | {"name": "bare"}
        for manifest in manifests + bare:
            status, text, warning = submit(manifest)
            assert (status, warning) == (201, None), text

        # The judge does refuse: a misspelt field, and a pod that may be root.
        assert submit(bare[0] | {"spec": bare[0]["spec"] | {"enableServiceLink": False}})[0] == 400
        assert submit(bare[0] | {"spec": bare[0]["spec"] | {"securityContext": {}}})[0] == 403

        # With no hooks, since nothing here would run the topics job.
        install = ["upgrade", "--install", "--no-hooks", f"--kubeconfig={server.kubeconfig}", "shop"]
        for values in ({}, {"image": "shop:2", "keda": {"enabled": False}}):
            result = chart.run(*install, values=values, files=[EVERYTHING])
            assert result.returncode == 0 and "deploy/shop-toolfleet-workers" in result.stdout, result.stderr
        workers = json.loads(server.request(f"{route('apps/v1', 'Deployment')}/shop-toolfleet-workers")[1])["spec"]
        assert (workers["replicas"], workers["template"]["spec"]["containers"][0]["image"]) == (2, "shop:2")
