"""The catalog's rules, with no servers."""

import pytest

from tests.pools import apps
from tests.pools.common import POLICY
from toolfleet import Toolbox
from toolfleet.broker import Record
from toolfleet.broker.catalog import Catalog
from toolfleet.errors import UsageError
from toolfleet.policy.file import parse_policy
from toolfleet.policy.review import review
from toolfleet.settings import Settings, load_settings
from toolfleet.worker.fleet.publishing import Publishing


def write(catalog, changes):
    values = {"/".join(key): entry and entry.model_dump_json().encode() for key, entry in changes.items()}
    catalog.read(Record("", 0, 0, 0, key.encode(), value, ()) for key, value in values.items())


def publisher(catalog, toolbox, pool, **settings):
    return Publishing(toolbox.registry, catalog, Settings(pool=pool, **settings))


def test_the_earlier_of_two_claims_holds_in_whatever_order_they_are_read():
    catalog = Catalog()
    billing, rival = publisher(catalog, apps.billing, "billing"), publisher(catalog, apps.rival, "aaa")
    early, late = billing.additions(1, rewrite=True), rival.additions(2, rewrite=True)
    write(catalog, late | early)
    write(catalog, publisher(catalog, apps.billing, "billing", pool_build="next").additions(3, rewrite=True))
    assert (billing.taken(), rival.taken()) == ({}, {"charge": "billing"})
    assert catalog.entries["billing", "charge"].build == "next"


def test_only_changes_are_written_and_only_by_the_newest_worker():
    catalog, newer = Catalog(), Toolbox(providers=())
    newer.add("find", lambda ctx, arguments: 0, {"type": "object"}, description="Finds better.", effect="read")
    old, new = publisher(catalog, apps.search, "search"), publisher(catalog, newer, "search")
    write(catalog, old.additions(1, rewrite=True))
    assert not old.additions(2, rewrite=True) and not new.additions(2, rewrite=False)
    assert list(new.additions(2, rewrite=True)) == [("search", "find")]


def test_a_name_is_withdrawn_after_a_lease_with_no_worker_and_its_secrets_are_remembered():
    catalog = Catalog()
    write(catalog, publisher(catalog, apps.billing, "billing").additions(1, rewrite=True))
    emptied = publisher(catalog, Toolbox(), "billing", lease_seconds=10)
    assert not emptied.withdrawals({"charge"}, 0) and not emptied.withdrawals(None, 9)
    assert not emptied.withdrawals({"charge"}, 10)
    write(catalog, emptied.withdrawals({"charge"}, 20))
    assert catalog.owners == {"charge": "billing"} and catalog.has_secrets


def test_an_entry_of_a_later_release_is_forwarded_and_taken_for_secret():
    catalog = Catalog()
    catalog.read([Record("", 0, 0, 0, b"billing/charge", b'{"v": 2}', ()), Record("", 0, 1, 0, None, b"?", ())])
    assert catalog.owners == {"charge": "billing"} and catalog.has_secrets


def test_a_shared_policy_may_name_another_pools_tools():
    rules = parse_policy(POLICY.encode()).rules
    assert review(rules, apps.search) and not review(rules, apps.search, ["refund"])


@pytest.mark.parametrize("name", ["a.overflow", "Billing", "-a", "a/b", "x" * 41])
def test_a_bad_name_is_refused(name):
    with pytest.raises(UsageError, match=r"--pool \(TOOLFLEET_POOL\) must be up to 40"):
        load_settings(pool=name)
