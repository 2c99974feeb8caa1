import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.run import run


@pytest.mark.alone
@pytest.mark.real_kafka
@pytest.mark.timeout(420)
def test_the_promises_hold_through_every_kind_of_fault(tmp_path):
    report = run(tmp_path, seed=1, calls=3000, fault_count=len(FAULTS), seconds=30)

    assert report.passed, f"{report}\nThe history and the logs are in {tmp_path}"
    assert report.faults == dict.fromkeys(FAULTS, 1)
    assert report.guarded_unknown, "no fault landed on a guarded call"
