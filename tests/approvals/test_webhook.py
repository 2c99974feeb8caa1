"""The announcement of each approval, as a receiver on loopback sees it."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import standardwebhooks

from tests.approvals.desk import decide, park, show
from tests.support.fleet import APP, request
from tests.support.waiting import eventually
from toolfleet.errors import UsageError
from toolfleet.worker.waiting.webhook import Webhook

SECRET = "whsec_" + base64.b64encode(bytes(range(200, 232))).decode()


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = server.status, self.rfile.read(int(self.headers["content-length"]))
            server.posts.append((self.path, dict(self.headers), body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status, server.url = [], 204, f"http://127.0.0.1:{server.server_port}/hook?team=a"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_an_announcement_is_signed_and_outlasts_a_failure_and_its_worker(fleet, receiver):
    settings = {"webhook_url": receiver.url, "webhook_secret": SECRET, "lease_seconds": 6}
    receiver.status = 503
    worker = fleet.start_worker(**settings)
    call, unheard = park(fleet, "wire", {"value": "é😀"}), park(fleet)
    worker.wait_log("the webhook failed", 2)
    decide(fleet, unheard)
    assert fleet.reply(unheard)["ok"]
    assert worker.stop() == 0

    failed, receiver.posts, receiver.status = receiver.posts, [], 204
    fleet.start_worker(**settings)
    path, headers, body = eventually(lambda: receiver.posts, "the announcement")[0]
    event = standardwebhooks.Webhook(SECRET).verify(body, headers)
    assert (path, event["type"]) == ("/hook?team=a", "approval.requested")
    assert (event["data"]["id"], event["data"]["arguments"]) == (call.id, {"value": "é😀"})
    gets = {one["name"]: (one["value"], one["source"]) for one in event["data"]["parameters"]}
    assert (gets["value"], gets["seconds"]) == (("é😀", "sent"), (0, "default"))
    assert event["data"].keys() - {"v"} == show(fleet, call).summary().keys()
    assert headers["webhook-id"] in [earlier["webhook-id"] for _, earlier, _ in failed]
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(SECRET).verify(body.replace(b"wire", b"read"), headers)
    eventually(lambda: not list(fleet.redis.scan_iter(f"{fleet.namespace}:*:unannounced", 10_000)), "no more tries")
    decide(fleet, call, approval=event["data"]["approval"])
    assert fleet.reply(call)["ok"]


def test_a_burst_is_announced_without_waiting_for_a_retry(fleet, receiver):
    secret = "a plain secret of some length"
    fleet.start_worker(webhook_url=receiver.url, webhook_secret=secret, lease_seconds=300)
    calls = fleet.send_all([request("wire") for _ in range(400)])
    fleet.expect_unanswered()
    eventually(lambda: len(receiver.posts) >= len(calls), "every announcement")
    verifier = standardwebhooks.Webhook(secret.encode())
    announced = [verifier.verify(body, headers)["data"]["id"] for _, headers, body in receiver.posts]
    assert sorted(announced) == sorted(call.id for call in calls)


@pytest.mark.parametrize(
    "secret", ["whsec_not base64, by any means!", "whsec_" + "A" * 25, "whsec_c2hvcnQga2V5", "whsec_" + "é" * 32]
)
def test_a_malformed_secret_is_refused(secret):
    with pytest.raises(UsageError, match="base64"):
        Webhook("http://127.0.0.1/", secret)


@pytest.mark.parametrize("url", ["http://127.0.0.1:port/", "http://127.0.0.1:99999/", "http://127.0.0.1/é", "http://["])
def test_a_url_that_could_never_work_is_refused(url):
    with pytest.raises(UsageError, match="--webhook-url"):
        Webhook(url, SECRET)


def test_a_worker_does_not_start_with_a_malformed_secret(fleet, receiver):
    ended = fleet.cli("worker", APP, webhook_url=receiver.url, webhook_secret="whsec_not base64, by any means!")
    assert ended.returncode == 2
    assert "TOOLFLEET_WEBHOOK_SECRET" in ended.stderr
    assert "by any means" not in ended.stderr
