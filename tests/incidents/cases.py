"""Calls that went wrong, and the pages as a person uses them."""

import re

from tests.support.fleet import request


def charges(fleet, tenant, count, *, arrives=False, **fields):
    """Calls whose outcome is unknown."""
    calls = fleet.send_all(
        [request("charge_card", {"arrives": arrives}, tenant=tenant, **fields) for _ in range(count)]
    )
    for call in calls:
        assert fleet.reply(call)["error"] == "outcome_unknown" and fleet.audit(call)
    return calls


def offered(page, path):
    """The address and the hidden fields of the page's first form for this path."""
    fields, address = {}, None
    for tag, attributes in page.page.tags:
        if tag == "form":
            if address:
                break
            address = attributes["action"] if attributes.get("action", "").partition("?")[0] == path else None
        elif address and attributes.get("type") == "hidden":
            fields[attributes["name"]] = attributes["value"]
    return address, fields


def press(person, page, path, action, **more):
    address, fields = offered(page, path)
    return person.post(address, fields | {"action": action} | more)


def onward(page):
    return next((attributes["href"] for _, attributes in page.page.tags if attributes.get("rel") == "next"), None)


def call_ids(page):
    return [re.search("[?&]id=([^&]*)", href)[1] for href in page.page.values("a", "href", "/call?")]
