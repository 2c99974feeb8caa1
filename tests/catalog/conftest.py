import sys
import textwrap

import pytest

from pytest_toolfleet import start_fleet  # noqa: F401


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the modules of an app in the current folder, and forgets them afterwards."""

    def write(name, text):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text("from toolfleet import *\n" * name.endswith(".py") + textwrap.dedent(text))

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield write
    for name, module in sys.modules.copy().items():
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
