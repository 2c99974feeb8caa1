"""The support agent of examples/."""

import shutil
import subprocess
import sys


def test_a_copy_of_the_example_shows_each_feature_and_has_each_effect_once(pytestconfig, tmp_path):
    shutil.copytree(pytestconfig.rootpath / "examples", tmp_path / "desk")
    command = [sys.executable, "-m", "desk.demo"]
    demo = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=150)
    assert (demo.returncode, demo.stderr) == (0, "")
    opening, reads, approval, webhook, search, replay, report, effects = demo.stdout.split("\n\n")
    assert "not durable" in opening
    assert "Espresso machine" in reads and "delivered yesterday" in reads
    assert "waiting for approval" in approval and "{'refunded_cents': 24900}" in approval
    assert "tomorrow, 9 to 12" in webhook
    assert "toolfleet_read: done" in search and "/17183/city" in search
    assert replay.endswith("{'refunded_cents': 500}, replayed") and ", run\n" in replay
    assert "20000 of 20000" in report and "20000 rows in all" in report
    assert "[('A-1001', 24900), ('A-1002', 500)]" in effects
    assert "{'throttled': 1, 'tracked': 1, 'booked': 1}" in effects
    assert "token-of-ana" not in demo.stdout
