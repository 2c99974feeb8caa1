"""The servers that the other tests stand on."""

import os
import re
import subprocess
import sys

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from redis import Redis as RedisClient

from scripts.stack import Redis, Stack
from scripts.stack.server import Process


@pytest.mark.real_kafka
async def test_a_killed_stack_comes_back_with_its_addresses_and_data(tmp_path):
    stack = Stack(tmp_path)
    processes = [Process(tmp_path / name) for name in ("kafka", "redis")]
    try:
        addresses = stack.up()
        kafka, redis = addresses["TOOLFLEET_KAFKA"], RedisClient.from_url(addresses["TOOLFLEET_REDIS"])
        assert stack.env_file.read_text().splitlines() == [f"{name}={value}" for name, value in addresses.items()]
        pids = [process.pid for process in processes]
        assert stack.up() == addresses
        assert [process.pid for process in processes] == pids

        assert (redis.info()["aof_enabled"], redis.info()["maxmemory_policy"]) == (1, "noeviction")
        redis.set("key", "kept")
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
        await admin.start()
        await admin.create_topics([NewTopic("topic", 1, 1)])
        await admin.close()
        async with AIOKafkaProducer(bootstrap_servers=kafka, enable_idempotence=True) as producer:
            await producer.send_and_wait("topic", b"kept")

        for process in processes:
            process.end(9)
        assert stack.addresses() is None
        assert stack.up() == addresses
        assert redis.get("key") == b"kept"
        async with AIOKafkaConsumer("topic", bootstrap_servers=kafka, auto_offset_reset="earliest") as consumer:
            assert (await consumer.getone()).value == b"kept"
    finally:
        stack.down()
    assert not any(process.running for process in processes)
    assert not stack.env_file.exists()
    stack.down()


@pytest.mark.real_kafka
def test_a_server_that_cannot_start_shows_its_log(tmp_path):
    with pytest.raises(RuntimeError, match="no-such-directive"):
        Redis(tmp_path, {"no-such-directive": 1}).start()


def test_a_reused_pid_is_never_signalled(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        (tmp_path / "pid").write_text(str(bystander.pid))
        Redis(tmp_path).kill()
    assert bystander.returncode == 0


@pytest.fixture
def run_tests_without_servers(pytestconfig, tmp_path):
    """Runs what `make test` runs, in a checkout of two tests, where no program can be found or installed."""
    for name in ("scripts", "tests/conftest.py", "tests/support", "pyproject.toml"):
        (tmp_path / "tests").mkdir(exist_ok=True)
        subprocess.run(["cp", "-R", pytestconfig.rootpath / name, tmp_path / name], check=True)
    for name in (tmp_path / "tests/support").glob("test_*.py"):
        name.unlink()
    (tmp_path / "tests/test_two.py").write_text(
        "import pytest, redis\n"
        "def test_served(redis_url): assert redis.Redis.from_url(redis_url).ping()\n"
        "@pytest.mark.real_kafka\n"
        "def test_not_served(): assert False\n"
    )
    environment = {"PATH": os.devnull, "XDG_CACHE_HOME": str(tmp_path / "cache")}

    def run(*arguments):
        command = [sys.executable, "-m", "scripts.run_tests", "-n0", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_without_servers_the_run_says_so_and_counts_skips(run_tests_without_servers):
    result = run_tests_without_servers()
    assert result.returncode == 0, result.stdout + result.stderr
    assert "NOT TESTED ON APACHE KAFKA" in result.stdout
    assert "1 passed, 1 skipped" in result.stdout


def test_without_servers_and_without_fallback_the_run_fails(run_tests_without_servers):
    result = run_tests_without_servers("--no-fallback")
    assert result.returncode == 1
    assert "redis-server was not found" in result.stderr


def test_locks_hold_only_versions_and_hashes(pytestconfig):
    locks = list(pytestconfig.rootpath.glob("requirements/*.txt"))
    assert locks
    for lock in locks:
        for line in lock.read_text().replace("\\\n", "").splitlines():
            assert re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+?)?( +--hash=sha256:[0-9a-f]{64})+", line), lock
