"""Cleaning up in Chromium with scripts off: Back, reload, a double click, and two operators at once."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.admin.letters import actions, bury
from tests.console.web import link
from tests.incidents.cases import charges
from tests.support.waiting import PATIENCE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = "gpu", "quic", "background-networking", "component-update", "sync"

pytestmark = pytest.mark.skipif(
    not (CHROMIUM or os.environ.get("TEST_NEEDS_CHROMIUM")), reason="needs chromium on PATH"
)


@pytest.fixture(scope="module")
def browser():
    assert CHROMIUM, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[f"--disable-{name}" for name in QUIET])


@pytest.fixture
def visit(browser, console):
    """Opens a page as a new admin."""

    def visit(path, **query):
        admin, base = console.person("admin"), f"http://{console.address}"
        page = browser.new_page(java_script_enabled=False)
        page.set_default_timeout(PATIENCE * 1000)
        name, _, value = admin.cookie.partition("=")
        page.context.add_cookies([{"name": name, "value": value, "url": base}])
        page.goto(base + link(path, **query))
        return page, admin.name

    yield visit
    for context in browser.contexts:
        context.close()


def button(page, name):
    return page.get_by_role("button", name=name)


def shows(page, heading):
    page.get_by_role("heading", name=heading).wait_for()


def double_click(page, name):
    button(page, name).hover()
    box = button(page, name).bounding_box()
    page.mouse.dblclick(box["x"] + 10, box["y"] + 10, delay=10)


def test_back_moves_no_tick_to_another_letter(served, visit, tenant):
    ids = bury(served, 55, tenant)
    page, _ = visit("/letters", tenant=tenant)
    ticks = page.locator("[name=letter]")
    ticks.nth(0).check(), ticks.nth(1).check()
    button(page, "Discard ticked").click()
    button(page, "Discard 2 letters").click()
    shows(page, "2 of 2 discarded")
    while "/letters" not in page.url:
        page.go_back()
    assert ids[0] not in page.inner_text("main") and page.locator("[name=letter]:checked").count() == 0

    page.get_by_role("row").filter(has_text=ids[7]).get_by_role("checkbox").check()
    button(page, "Replay ticked").click()
    shows(page, "Replay 1 letter?")
    assert ids[7] in page.inner_text("main") and len(actions(served, tenant)) == 2
    button(page, "Replay 1 letter").click()
    served.journal.wait("effect", ids[7])
    assert [entry["id"] for entry in actions(served, tenant) if entry["action"] == "replay"] == [ids[7]]


def test_a_double_click_a_reload_and_back_all_show_the_true_result(served, visit, tenant):
    ids = bury(served, 3, tenant)
    page, _ = visit("/letters", tenant=tenant, tool="write")
    listing = page.url
    double_click(page, "Replay all")
    double_click(page, "Replay 3 letters")
    shows(page, "3 of 3 replayed")
    page.locator("dd").filter(has_text="3 success").wait_for()
    page.reload()
    shows(page, "3 of 3 replayed")
    page.get_by_role("link", name="Back to the list").click()
    page.get_by_text("No dead letter matches this filter").wait_for()
    assert page.url == listing
    page.go_back()
    shows(page, "3 of 3 replayed")
    assert len(actions(served, tenant)) == 3 and all(len(served.journal.starts(id)) == 1 for id in ids)


def test_two_operators_who_disagree_resolve_each_call_once(served, visit, tenant):
    calls = charges(served, tenant, 3)
    (hers, ann), (his, _) = visit("/unknown", tenant=tenant), visit("/unknown", tenant=tenant)
    button(hers, "Resolve all as not applied").click()
    button(his, "Resolve all as applied").click()
    shows(his, "Resolve 3 calls as applied?")
    button(hers, "Resolve 3 calls as not applied").click()
    shows(hers, "3 of 3 resolved")
    button(his, "Resolve 3 calls as applied").click()
    his.get_by_text("3 had been dealt with since the count").wait_for()
    assert his.get_by_text(f"{ann} resolved it as not applied").count() == 3
    said = sorted((entry["id"], entry["operator"], entry["applied"]) for entry in actions(served, tenant))
    assert said == sorted((call.id, ann, False) for call in calls)

    his.set_viewport_size({"width": 360, "height": 700})
    for path in ("/letters", "/search", "/usage", "/actions"):
        his.goto(his.url.rpartition("/")[0] + path)
        assert his.evaluate("document.documentElement.scrollWidth") == 360, path
