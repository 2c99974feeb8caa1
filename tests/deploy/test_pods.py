"""The rendered commands, variables and files start what they should."""

import json
from contextlib import ExitStack

from tests.deploy.chart import pods
from tests.deploy.kubelet import Pod
from toolfleet.admin.tokens import add_token, make_token


def test_the_pods_make_a_working_fleet(chart, fleet, tmp_path):
    namespace = fleet.topic("chart")  # it has no topics yet, and the fixture removes them with its own
    manifests = chart.render({"settings": {"kafka": fleet.kafka, "namespace": namespace}})
    (admin, admins), (caller, callers) = make_token("on-call", "admin"), make_token("agent", "caller", ["acme"])
    for token in (admins, callers):
        add_token(tmp_path / "tokens.toml", token)
    objects = {m["metadata"]["name"]: m["data"] for (kind, _), m in manifests.items() if kind == "ConfigMap"} | {
        "servers": {"redis-url": fleet.redis_url},
        "hooks": {"signing-key": "a key of enough characters\n"},
        "tokens": {"tokens.toml": (tmp_path / "tokens.toml").read_text()},
    }

    with ExitStack() as stack:

        def start(component):
            pod = Pod(pods(manifests)[component], objects, tmp_path / component)
            stack.callback(pod.kill)
            return pod

        stack.callback(lambda: [fleet.redis.unlink(key) for key in fleet.redis.scan_iter(f"*{namespace}*", 10_000)])
        job = start("topics")
        assert job.wait_exit() == 0, job.tail()
        topics = fleet.admin.list_topics(timeout=30).topics
        assert len(topics[f"{namespace}.calls"].partitions) == 4 and f"{namespace}.replies.web" in topics

        worker, console, mcp, gateway = servers = [start(name) for name in ("workers", "console", "mcp", "gateway")]
        for pod in servers:
            pod.pass_probes()
        assert worker.variables["TOOLFLEET_WEBHOOK_URL"].endswith("/$(HOME)")
        scraped = manifests["ServiceMonitor", "workers"]["spec"]["endpoints"][0]["path"]
        assert "toolfleet_kafka_up 1" in worker.request(scraped)[1]

        with fleet.blocking_client(namespace=namespace) as client:
            reply = client.call("refund", {"order_id": "A-1001", "cents": 500, "reason": "late"}, allow_writes=True)
        assert reply.error == "not_permitted" and "the chart's policy says {{ no }}" in reply.detail

        status, page = console.request("/api/v1/approvals", "console.example.com", Authorization=f"Bearer {admin}")
        assert (status, json.loads(page)["total"]) == (200, 0)

        about = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": about})
        headers = {"Content_Type": "application/json", "Accept": "application/json, text/event-stream"}
        assert mcp.request("/mcp", "mcp.example.com", hello, **headers)[0] == 401
        status, page = mcp.request("/mcp", "mcp.example.com", hello, Authorization=f"Bearer {caller}", **headers)
        assert status == 200 and "serverInfo" in page

        call = json.dumps({"id": "listing", "tool": "toolfleet_tools"})
        status, page = gateway.request("/v1/calls", "tools.example.com", call, Authorization=f"Bearer {caller}")
        assert status == 200 and json.loads(page)["ok"]
        assert "toolfleet_gateway_kafka_up 1" in gateway.request(scraped)[1]

        for pod in servers:
            pod.terminate()
        assert [pod.wait_exit() for pod in servers] == [0, 0, 0, 0]
