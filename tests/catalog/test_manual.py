"""The manual's examples run."""

import re
import subprocess
import sys


def examples(root, page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (root / "docs" / page).read_text(), re.DOTALL))


def test_the_examples_pass_as_a_users_own_tests(pytestconfig, tmp_path):
    root = pytestconfig.rootpath
    (tmp_path / "test_mine.py").write_text(examples(root, "catalog.md") + examples(root, "testing.md"))
    options = ["-p", "pytest_toolfleet", "-o", "asyncio_mode=auto", "-o", f"pythonpath={root}"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, "3 passed" in done.stdout) == (0, True), done.stdout
