import os

import pytest

from scripts.programs import program
from scripts.stack import Unavailable
from tests.deploy.chart import Chart


@pytest.fixture(scope="session")
def need(external):
    """need(name) is a program's path. Without it the test is skipped, or in CI fails."""

    def find(name):
        try:
            return str(program(name))
        except Unavailable as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))

    return find


@pytest.fixture(scope="session")
def chart(need):
    return Chart(need("helm"))
