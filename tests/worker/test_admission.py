import pytest

from toolfleet.broker import Partition
from toolfleet.broker.group import Commit
from toolfleet.worker.intake.admission import Admission
from toolfleet.worker.intake.buffer import PartitionBuffer


def flood(admission, tenant, tools):
    """Take on what is admitted, as a worker does that moves the rest to overflow."""
    for number in range(20_000):
        if admission.admits(flow := admission.flow_for(tenant, f"tool{number % tools}")):
            admission.add(flow, 1)


@pytest.mark.parametrize("tools", [1, 15, 300, 2000])
def test_a_flood_leaves_room_for_quiet_tenants_however_many_tools_it_uses(tools):
    admission = Admission(200, 1400, 10**9)
    flood(admission, "loud", tools)
    for number in range(100):
        flow = admission.flow_for(f"quiet{number}", "tool0")
        assert admission.admits(flow)
        admission.add(flow, 1)


def test_a_tenants_read_gets_past_its_own_writes():
    admission = Admission(200, 1400, 10**9)
    flood(admission, "loud", 5)
    assert admission.admits(admission.flow_for("loud", "read"))


@pytest.mark.parametrize(
    ("commit", "mark", "suspects"),
    [(None, None, 0), (None, 30, 30), (None, 500, 100), (Commit(0, ""), None, 100), (Commit(0, ""), 30, 30)],
)
def test_only_records_that_an_earlier_owner_may_have_started_are_suspect(commit, mark, suspects):
    buffer = PartitionBuffer(Partition("calls", 0), commit)
    buffer.inherited_end = 100
    assert sum(map(buffer.is_suspect, range(200))) == 100  # until the ledger has said
    buffer.mark_raised(1000, mark)
    buffer.mark_raised(2000, 1000)
    assert sum(map(buffer.is_suspect, range(200))) == suspects
