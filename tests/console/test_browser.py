"""An admin's shift, in Chromium with scripts off."""

import os
import shutil
from functools import reduce

import pytest
from playwright.sync_api import sync_playwright

from tests.console.cases import actions, exhausted, waiting
from tests.console.web import link
from tests.support.waiting import PATIENCE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = "gpu", "quic", "background-networking", "component-update", "sync"
needs_chromium = pytest.mark.skipif(
    not (CHROMIUM or os.environ.get("TEST_NEEDS_CHROMIUM")), reason="needs chromium on PATH"
)


@needs_chromium
def test_sign_in_approve_a_payment_and_replay_a_dead_letter(served, console, tenant):
    assert CHROMIUM, "chromium is not on PATH"
    admin, dead, base = console.token("admin"), exhausted(served, tenant), f"http://{console.address}"
    wanted = {"id": "s42/3/0", "user_request": "Pay the supplier's invoice."}
    wanted["arguments"] = {"details": reduce(lambda inner, _: {"level": inner}, range(55), "the bottom")}
    with waiting(served, admin, tenant, **wanted) as (payment, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[f"--disable-{name}" for name in QUIET])
        page, complaints, fetched = browser.new_page(java_script_enabled=False), [], set()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: fetched.add((request.url.startswith(base), request.resource_type)))

        page.goto(f"{base}/approvals")
        page.get_by_label("Token").fill(admin.secret)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("link", name="Review").click()
        page.get_by_text("Pay the supplier's invoice.").wait_for()
        deepest, card = (page.locator(where).last.bounding_box() for where in (".value bdi", ".value"))
        assert deepest["x"] + deepest["width"] <= card["x"] + card["width"] + 1 and "the bottom" in page.content()
        page.get_by_label("Note").fill("Invoice checked")
        assert not served.journal.starts(payment.id)
        page.get_by_role("button", name="Approve and run").click()
        page.get_by_text("Approved: pay").wait_for()
        assert served.reply(payment)["content"] == {"paid_cents": 1200}
        served.audit(payment)
        page.go_back()
        page.get_by_role("link", name="Follow this call").click()
        page.get_by_text("it succeeded").wait_for()
        assert f"by {admin.name}" in page.inner_text("main") and "Invoice checked" in page.inner_text("main")

        page.get_by_role("link", name="Dead letters", exact=True).click()
        page.locator("a[href^='/letter?']").click()
        assert not served.journal.effects(dead.id)
        page.get_by_role("button", name="Replay", exact=True).click()
        page.get_by_role("heading", name="1 of 1 replayed").wait_for()
        served.journal.wait("effect", dead.id)

        page.set_viewport_size({"width": 360, "height": 700})
        for path in (
            "/",
            "/tools",
            "/running",
            "/holds",
            "/activity",
            "/letters?closed=1",
            link("/call", tenant=tenant, id=payment.id),
        ):
            page.goto(base + path)
            assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        page.get_by_role("button", name="Sign out").click()
        page.get_by_label("Token").wait_for()
        page.goto(base)
        assert page.url == f"{base}/sign-in"
        browser.close()
    served.settle()
    assert len(served.journal.effects(payment.id)) == len(served.journal.effects(dead.id)) == 1
    assert actions(served, tenant) == [("approve", admin.name), ("replay", admin.name)]
    assert (complaints, fetched) == ([], {(True, "document")})
