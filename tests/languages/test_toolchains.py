import json
import sys

import pytest

from tests.languages import toolchains
from tests.languages.toolchains import HERE, TYPESCRIPT


@pytest.mark.parametrize("build", [toolchains.build_java, toolchains.build_typescript])
@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_toolchain_skips_except_in_ci(build, ci, outcome, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match=r"needs (mvn|node) on PATH") as raised:
        build()
    assert raised.type is outcome


def test_a_build_is_repeated_only_after_a_change(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = tmp_path / "source"
    command = [sys.executable, "-c", "import os; os.mkdir('out'); open('log', 'a').write(open('source').read())"]
    for text in "aab":
        source.write_text(text)
        toolchains.build(tmp_path / "out", [source], command)
    assert (tmp_path / "log").read_text() == "ab"


@pytest.mark.parametrize("folder", [TYPESCRIPT, HERE / "asyncapi"], ids=lambda folder: folder.name)
def test_locks_hold_hashes_and_no_download_addresses(folder):
    packages = json.loads((folder / "package-lock.json").read_text())["packages"]
    del packages[""]
    assert packages
    assert [name for name, package in packages.items() if "resolved" in package or "integrity" not in package] == []
