import pytest

from scripts.stack import SentinelRedis


@pytest.mark.real_kafka
def test_a_failover_loses_what_the_replica_lacks_and_nothing_else(tmp_path):
    with SentinelRedis(tmp_path) as redis:
        for fail in (redis.fail_over, redis.crash):
            old = redis.primary
            old.command("INCR", "kept")
            redis.lag()
            old.command("SET", "lost", 1)
            assert redis.behind() > 0
            assert old.info()["connected_slaves"] == 1

            fail()
            assert old.process.running == (fail == redis.fail_over)
            redis.restore()
            assert (redis.replica, redis.primary.info()["role"]) == (old, "master")
            assert redis.primary.command("KEYS", "*") == redis.replica.command("KEYS", "*") == ["kept"]
        assert redis.primary.command("GET", "kept") == "2"

        redis.empty()
        assert redis.primary.command("DBSIZE") == redis.replica.command("DBSIZE") == 0
