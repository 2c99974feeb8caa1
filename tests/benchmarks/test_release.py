"""Taking a release from git history, in repositories made here. Nothing is installed."""

import subprocess
import sys
from pathlib import Path

import pytest

from scripts import release
from scripts.stack import Unavailable


def git(folder, *arguments):
    options = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", folder, *options, *arguments], text=True).strip()


@pytest.fixture
def history(tmp_path):
    """A repository of two commits, and the first of them."""
    git(tmp_path, "init", "--quiet", "origin")
    repository = tmp_path / "origin"
    for version in ("old", "new"):
        (repository / "version").write_text(version)
        git(repository, "add", "version")
        git(repository, "commit", "--quiet", "--message", version)
    return repository, git(repository, "rev-parse", "HEAD~")


@pytest.mark.external
def test_the_release_has_its_own_files(history, tmp_path):
    release.unpack(*history, tmp_path / "release")
    assert (tmp_path / "release" / "version").read_text() == "old"


def test_a_shallow_clone_is_told_what_to_do(history, tmp_path):
    repository, commit = history
    git(tmp_path, "clone", "--quiet", "--depth", "1", repository.as_uri(), "shallow")
    with pytest.raises(Unavailable, match="git fetch --unshallow"):
        release.unpack(tmp_path / "shallow", commit, tmp_path / "release")
    assert not (tmp_path / "release").exists()


def test_other_code_does_not_pass_for_the_release(tmp_path, monkeypatch):
    with pytest.raises(Unavailable, match="which is outside"):
        release.check_imports(Path(sys.executable), tmp_path)
    for package in ("toolfleet", "toolfleet_contracts"):
        (tmp_path / f"{package}.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    release.check_imports(Path(sys.executable), tmp_path)
