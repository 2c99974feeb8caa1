"""What people do to a page in Chromium: Back, reload, a double click, deciding at once, and coming back too late."""

import asyncio
import ssl
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import sync_playwright

from scripts.stack.certificates import Authority
from tests.console.cases import actions, queue_of, waiting
from tests.console.test_browser import CHROMIUM, QUIET, needs_chromium
from tests.console.web import link
from tests.support.waiting import PATIENCE

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[f"--disable-{name}" for name in QUIET])


@pytest.fixture
def visit(browser, console):
    """Opens a page in a browser profile of its own, with scripts off, and signs in."""

    def open_page(person, path, base=f"http://{console.address}"):
        page = browser.new_page(java_script_enabled=False, ignore_https_errors=True)
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(base + path)
        sign_in(page, person)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()


def sign_in(page, person):
    page.get_by_label("Token").fill(person.secret)
    button(page, "Sign in").click()
    button(page, "Sign out").wait_for()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_back_and_reload_tell_the_truth_and_repeat_nothing(served, console, tenant, visit):
    admin = console.token("admin")
    with queue_of(served, admin, tenant, [1, 2]) as (first, second):
        page = visit(admin, "/approvals")
        page.get_by_label("Tenant").fill(tenant.upper())
        button(page, "Filter").click()
        page.wait_for_url("**tenant=*")
        page.get_by_role("link", name="Review").first.click()
        button(page, "Approve and run").click()
        page.get_by_text("Here is the next one").wait_for()
        page.reload()
        assert first["id"] in page.get_by_role("status").inner_text() and second["id"] in page.url
        page.go_back()
        page.get_by_role("heading", name="Approved").wait_for()
        assert not button(page, "Approve and run").count()
        page.get_by_role("link", name="Next approval").click()
        button(page, "Deny").click()
        page.get_by_text("Denied: pay").wait_for()
        assert page.get_by_label("Tenant").input_value() == tenant.upper()
        page.go_back()
        page.get_by_role("heading", name="Denied").wait_for()
    assert actions(served, tenant) == [("approve", admin.name), ("deny", admin.name)]
    served.journal.wait("effect", first["id"])


def test_a_double_click_decides_one_call(served, console, tenant, visit):
    admin = console.token("admin")
    with queue_of(served, admin, tenant, [1, 2]) as (first, second):
        page = visit(admin, link("/approvals", tenant=tenant))
        page.get_by_role("link", name="Review").first.click()
        clock = page.context.new_cdp_session(page)
        clock.send("Animation.setPlaybackRate", {"playbackRate": 0})  # so the next page stays in its first moment
        button(page, "Approve and run").dblclick()
        page.get_by_text("Here is the next one").wait_for()
        button(page, "Approve and run").click(force=True)
        page.reload()
        assert second["id"] in page.url and button(page, "Approve and run").count()
        assert actions(served, tenant) == [("approve", admin.name)]
        assert len(served.journal.wait("effect", first["id"])) == 1


def test_of_two_operators_the_second_is_told_who_came_first(served, console, tenant, visit):
    one, other = console.token("admin"), console.token("approver")
    with waiting(served, one, tenant) as (call, _):
        pages = [visit(person, link("/approval", tenant=tenant, id=call.id)) for person in (one, other)]
        for page, choice in zip(pages, ("Approve and run", "Deny"), strict=True):
            button(page, choice).click(no_wait_after=True)
        told = ["not recorded" in page.get_by_role("status").inner_text() for page in pages]
        assert sorted(told) == [False, True]
        winner = (one, other)[told.index(False)]
        assert all(winner.name in page.inner_text("main") for page in pages)
        assert served.reply(call)["ok"] == (winner is one) == len(served.journal.effects(call.id))
    assert [name for _, name in actions(served, tenant)] == [winner.name]


def test_a_session_that_has_ended_loses_no_decision_in_silence(served, console, tenant, visit):
    admin = console.token("admin")
    with waiting(served, admin, tenant) as (call, _):
        page = visit(admin, link("/approvals", tenant=tenant))
        page.get_by_role("link", name="Review").click()
        button(page, "Approve and run").wait_for()
        page.context.clear_cookies()
        button(page, "Approve and run").click()
        assert "not recorded" in page.get_by_role("alert").inner_text()
        sign_in(page, admin)
        assert "not recorded" in page.get_by_role("status").inner_text() and actions(served, tenant) == []
        button(page, "Approve and run").click()
        page.get_by_text("Approved: pay").wait_for()
        assert page.get_by_label("Tenant").input_value() == tenant and served.reply(call)["ok"]


def test_behind_a_proxy_that_ends_tls(served, console, tenant, visit, tmp_path):
    admin = console.token("admin")
    with waiting(served, admin, tenant) as (call, _), tls_proxy(console.address, tmp_path) as base:
        page = visit(admin, link("/approval", tenant=tenant, id=call.id), base)
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        button(page, "Approve and run").click()
        page.get_by_role("heading", name="Approved").wait_for()
        assert served.reply(call)["ok"]
        page.goto(f"{base}/holds")
        page.get_by_label("Tool").fill("write")
        page.get_by_label("For the tenant").fill(tenant)
        button(page, "Pause").dblclick()
        button(page, "Resume").click()
        page.get_by_text("No tool is held").wait_for()
        button(page, "Sign out").click()
        page.get_by_label("Token").wait_for()
        assert page.url == f"{base}/sign-in" and not page.context.cookies()
        page.context.close()
    assert [action for action, _ in actions(served, tenant)] == ["approve", "pause", "resume"]


@contextmanager
def tls_proxy(address, folder):
    """It passes on the bytes, so the console gets the browser's Host and no X-Forwarded header."""
    context, ready, stopping = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Future(), threading.Event()
    context.load_cert_chain(Authority(folder).issue("console").both)

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(from_browser, to_browser):
        from_console, to_console = await asyncio.open_connection(*address.split(":"))
        with suppress(asyncio.CancelledError):
            await asyncio.gather(copy(from_browser, to_console), copy(from_console, to_browser))

    async def serve():
        server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
        ready.set_result(server.sockets[0].getsockname()[1])
        await asyncio.to_thread(stopping.wait)
        server.close()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, serve())
        try:
            yield f"https://127.0.0.1:{ready.result(PATIENCE)}"
        finally:
            stopping.set()
