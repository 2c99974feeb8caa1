"""What stands before every route. None of it needs Kafka or Redis."""

import re
import signal
import subprocess

import pytest

from tests.console.web import Person, link, running
from tests.support.fleet import TOOLFLEET
from toolfleet.console.app import ROUTES
from toolfleet.web.access import allowed_hosts

VIEWER = {route for route in ROUTES if route[0] == "GET"}
APPROVER = VIEWER | {("POST", "/approval"), ("POST", "/api/v1/decisions")}
FORMS = [path for method, path in ROUTES if method == "POST" and not path.startswith("/api/")]


def ask(person, method, path):
    if path.startswith("/api/"):
        return person.api(path.removeprefix("/api/v1"), {} if method == "POST" else None)
    return person.post(path, {}) if method == "POST" else person.get(path)


def test_without_a_token_every_route_is_shut(alone):
    alone.token("admin")
    stranger = Person(alone.address, "tf_wrong")
    for method, path in [*ROUTES, ("GET", "/nothing"), ("POST", "/sign-out")]:
        answer = ask(stranger, method, path)
        if path.startswith("/api/"):
            assert (answer.status, answer.headers["www-authenticate"]) == (401, "Bearer")
        else:
            assert (answer.status, answer.body, answer.headers["location"][:8]) == (303, "", "/sign-in")
    refused = stranger.post("/sign-in", {"token": stranger.secret})
    assert (refused.status, refused.headers["set-cookie"]) == (403, None)
    assert stranger.get("/healthz").body == "ok\n"


@pytest.mark.parametrize(("role", "allowed"), [("viewer", VIEWER), ("approver", APPROVER), ("admin", set(ROUTES))])
def test_each_role_reaches_its_own_routes(alone, role, allowed):
    person = alone.person(role)
    statuses = {route: ask(person, *route).status for route in ROUTES}
    assert {route for route, status in statuses.items() if status != 403} == allowed
    assert set(statuses.values()) <= {200, 400, 403, 503}


def test_a_callers_token_opens_nothing(alone):
    caller = alone.token("caller", "acme")
    assert caller.post("/sign-in", {"token": caller.secret}).status == 403
    assert {ask(caller, *route).status for route in ROUTES if route[1].startswith("/api/")} == {403}


def test_the_api_takes_no_cookie_and_pages_no_bearer(alone):
    admin = alone.person("admin")
    assert admin.get("/api/v1/approvals").status == admin.post("/api/v1/decisions", {}).status == 401
    assert admin.send("GET", "/call", cookie="", authorization=f"Bearer {admin.secret}").status == 303


@pytest.mark.parametrize("path", [*FORMS, "/sign-out"])
def test_a_form_needs_its_sessions_key_and_our_origin(alone, path):
    admin = alone.person("admin")
    earlier, _ = admin.form_key, admin.sign_in()
    for key in ("", earlier, "é"):
        assert "not from your session" in admin.post(path, {"form_key": key}).text
    for headers in (
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
    ):
        for answer in (admin.post(path, {}, **headers), admin.post("/sign-in", {"token": admin.secret}, **headers)):
            assert (answer.status, answer.headers["set-cookie"]) == (403, None) and "another site" in answer.text
    assert admin.post(path, {}, origin=f"http://{alone.address}").status in (303, 400)


def test_a_session_works_on_a_replica_until_its_token_is_revoked(alone, closed_address):
    kept = alone.person("viewer")
    before = alone.file.read_text()
    admin = alone.person("admin")
    with running(alone.file, kafka=closed_address, redis=f"redis://{closed_address}") as replica:
        admin.address = replica.address
        assert admin.post("/letters", {}).status == 400
        alone.file.write_text(alone.file.read_text().replace('role = "admin"', 'role = "viewer"'))
        assert (admin.post("/letters", {}).status, admin.get("/call").status) == (403, 200)
        alone.file.write_text(before + "[[tokens")
        assert (admin.get("/call").status, kept.get("/call").status, admin.api("/approvals").status) == (503,) * 3
        assert str(alone.file) not in kept.get("/call").body
        alone.file.write_text(before)
        assert (admin.get("/call").status, admin.api("/approvals").status, kept.get("/call").status) == (303, 401, 200)


def test_the_cookie_and_the_way_back(alone):
    admin, wanted = alone.token("admin"), link("/approval", tenant="a/b", id="?&#é")
    (action,) = admin.send("GET", admin.send("GET", wanted).headers["location"]).page.values("form", "action")
    answer = admin.post(action, {"token": f" {admin.secret}\n"})
    assert answer.headers["location"] == wanted
    assert set(answer.headers["set-cookie"].split("; ")[1:]) == {"HttpOnly", "Max-Age=43200", "Path=/", "SameSite=lax"}
    behind_tls = admin.post(action, {"token": admin.secret}, origin=f"https://{alone.address}")
    assert "Secure" in behind_tls.headers["set-cookie"]
    for elsewhere in ("//elsewhere.test", "https://elsewhere.test/", "/\\elsewhere.test", "/?\r\nX: y"):
        assert admin.post(link("/sign-in", next=elsewhere), {"token": admin.secret}).headers["location"] == "/"
    assert "Max-Age=0" in admin.sign_in().post("/sign-out", {}).headers["set-cookie"]


def test_on_loopback_only_known_host_names_are_served(alone):
    admin = alone.person("admin")
    statuses = {"localhost:1": 200, "[::1]": 200, "elsewhere.test": 421, "localhost.elsewhere.test": 421, "[": 421}
    assert {host: admin.send("GET", "/call", host=host).status for host in statuses} == statuses
    assert "ops.test" in allowed_hosts("127.0.0.1", ["Ops.test:443"]) & allowed_hosts("0.0.0.0", ["ops.test"])
    assert allowed_hosts("0.0.0.0", []) is None and allowed_hosts("::1", []) and allowed_hosts("localhost", [])


def test_every_answer_forbids_scripts_frames_and_caches(alone):
    admin = alone.person("admin")
    for answer in (admin.get("/sign-in"), admin.get("/call"), admin.get("/nothing"), admin.api("/approvals")):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert answer.headers["cache-control"] == "no-store"


def test_bad_input_is_refused_with_its_cause(alone):
    admin = alone.person("admin")
    assert admin.post("/sign-in", {"token": "x" * 65_000}).status == 413
    assert admin.send("POST", "/letters", iter([b"x" * 33_000] * 2)).status == 413
    assert admin.api("/decisions", b" " * 65_000).json["error"] == "too_large"
    good = {"tenant": "acme", "id": "1", "approval": "a", "approve": True}
    for answer, cause in [
        (admin.api("/decisions", b"\xff"), "Invalid JSON"),
        (admin.api("/decisions", good | {"approve": "false"}), "approve:"),
        (admin.api("/decisions", good | {"by": "somebody else"}), "by:"),
        (admin.api("/decisions", good | {"approval": None}), "approval:"),
        (admin.api("/approvals", limit=201), "limit must be"),
        (admin.get("/approvals", offset="-1"), "must be a whole number"),
        (admin.get("/call", tenant="acme", id="x" * 257), "256 characters"),
        (admin.get("/letters", since="yesterday"), "is not a time"),
        (admin.post("/letters", {"action": "replay"}), "Tick 1 to 50"),
        (admin.post("/resolve?tenant=a&id=b", {"outcome": "applied", "result": "{"}), "not valid JSON"),
    ]:
        assert answer.status == 400 and cause in answer.text


def test_an_outage_is_a_page_that_names_the_server(alone):
    admin = alone.person("admin")
    for path, server in {"/": "Redis", "/approvals": "Redis", "/unknown": "Redis", "/letters": "Kafka"}.items():
        answer = admin.get(path)
        assert answer.status == 503 and f"Cannot reach {server} at" in answer.text and "Sign out" in answer.text
    assert admin.api("/approvals").json["error"] == "unavailable"


def test_the_command_prints_a_token_that_lets_a_newcomer_in(closed_address):
    servers = "--kafka", closed_address, "--redis", f"redis://{closed_address}"
    command = [*TOOLFLEET, "console", "--listen", "127.0.0.1:0", *servers]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = "".join(process.stdout.readline() for _ in range(3))
            secret, address = re.search(r"(tf_\w+)\n.*http://(.*)/", said).groups()
            assert "· admin" in Person(address, secret).sign_in().get("/call").text
        finally:
            process.send_signal(signal.SIGTERM)
        assert secret not in process.communicate()[1] and process.returncode == 0
