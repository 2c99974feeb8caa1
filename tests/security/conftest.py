import pytest

from scripts.stack.certificates import Authority


@pytest.fixture(scope="session")
def authority(external, tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def stranger(external, tmp_path_factory):
    """An authority that no server trusts, and that has signed no server's certificate."""
    return Authority(tmp_path_factory.mktemp("stranger"))
