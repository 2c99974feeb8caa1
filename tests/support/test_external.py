"""`make check` takes the right tests, and one that is on the wrong side fails."""

import re
import subprocess
import sys

import pytest

SAMPLE = """
import contextlib, subprocess, sys, pytest

def run_a_program():
    subprocess.run(["touch", "ran"], check=True)

@pytest.fixture
def declared(external): run_a_program()

@pytest.fixture
def undeclared(): run_a_program()

def test_python_is_allowed(): subprocess.run([sys.executable, "-c", ""], check=True)

def test_shared_server(redis_url): pass

def test_fleet(fleet): pass

def test_declared_fixture(declared): pass

@pytest.mark.external
def test_marked(): run_a_program()

@pytest.mark.real_kafka
def test_real_kafka(): pass

def test_program(): run_a_program()

def test_undeclared_fixture(undeclared): pass

def test_caught():
    with contextlib.suppress(BaseException):
        run_a_program()

def test_late_fixture(request): request.getfixturevalue("redis_url")

def test_default_port(): sys.audit("socket.connect", None, ("127.0.0.1", 6379))  # the event alone, with no connection
"""


@pytest.fixture
def run_sample(pytestconfig, tmp_path):
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    environment = {"PYTHONPATH": str(pytestconfig.rootpath), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "300"}
    environment["TEST_STACK"] = str(tmp_path / "no-stack")

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-q", "-rA", *arguments]
        printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
        return {name: (outcome, rest) for outcome, name, rest in re.findall(r"^([A-Z]+) \S+::(\w+)(.*)", printed, re.M)}

    return run


def test_external_tests_are_left_out_and_the_others_may_not_act_like_them(run_sample, tmp_path):
    results = run_sample("-m", "not external")
    assert results.pop("test_python_is_allowed") == ("PASSED", "")
    refused = {"test_program", "test_undeclared_fixture", "test_caught", "test_late_fixture", "test_default_port"}
    assert results.keys() == refused
    assert all("This test is not external" in cause for _, cause in results.values()), results
    assert not (tmp_path / "ran").exists()


def test_an_external_test_may_run_programs(run_sample):
    results = run_sample("-k", "test_marked or test_declared_fixture")
    assert results == {"test_marked": ("PASSED", ""), "test_declared_fixture": ("PASSED", "")}
