import subprocess
import sys


def test_the_demo_shows_each_outcome_and_refunds_once(pytestconfig):
    demo = subprocess.run(
        [sys.executable, "-m", "examples.demo"], cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=90
    )
    assert (demo.returncode, demo.stderr) == (0, "")
    opening, read, write, replay, conflict, invalid, timeout, closing = demo.stdout.split("\n\n")
    assert "not durable" in opening
    assert 'ok {"item": "Espresso machine"' in read
    assert 'ok {"refunded_cents": 2500' in write
    assert 'ok, replayed {"refunded_cents": 2500' in replay
    assert "conflict" in conflict
    assert all(word in invalid for word in ("invalid_arguments", "/order_id", "/cents", "/reason"))
    assert "timeout, retryable" in timeout
    assert "records: 1, for 2500 cents" in closing
