import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.run import run
from tests.chaos.traffic import KINDS


@pytest.mark.alone
@pytest.mark.real_kafka
@pytest.mark.timeout(600)
def test_the_promises_hold_through_every_kind_of_fault(tmp_path):
    kinds = [name for name in FAULTS if name != "all brokers killed"]  # which stalls the others for long
    report = run(tmp_path, seed=1, calls=3000, fault_count=len(kinds), seconds=30, kinds=kinds)

    assert report.passed, f"{report}\nThe history and the logs are in {tmp_path}"
    assert report.faults == dict.fromkeys(kinds, 1)
    assert {name for name, kind in KINDS.items() if kind.weight} <= set(report.evidence.kinds.values())
    assert report.guarded_unknown, "no fault landed on a guarded call"
