"""A Redis that looks like one server, and refuses a script whose keys are in several slots."""

import hiredis
import pytest
from redis.crc import key_slot

from scripts.stack import Proxy
from tests.faults.common import APP, again, outcomes, starts
from tests.support.fleet import request

REFUSAL = "return redis.error_reply(ARGV[1])"


class OneSlotProxy(Proxy):
    def __init__(self, target_port, refusal):
        super().__init__(target_port)
        self.refusal, self.refused = refusal, 0

    def _rewriter(self):
        reader = hiredis.Reader()

        def rewrite(data):
            reader.feed(data)
            return b"".join(hiredis.pack_command(self._checked(words)) for words in iter(reader.gets, False))

        return rewrite

    def _checked(self, words):
        if words[0] in (b"EVAL", b"EVALSHA") and len({key_slot(key) for key in words[3 : 3 + int(words[2])]}) > 1:
            self.refused += 1
            return "EVAL", REFUSAL, 0, self.refusal
        return tuple(words)


@pytest.mark.parametrize("prefix", ["", "ERR "])
def test_the_fleet_and_the_commands_work_through_it_with_no_setting(make_fleet, own_redis, prefix):
    with OneSlotProxy(own_redis.port, f"{prefix}CROSSSLOT Keys in request don't hash to the same slot") as proxy:
        fleet = make_fleet(redis_url=own_redis.url, redis=f"redis://{proxy.address}/0")
        worker = fleet.start_worker(APP)
        calls = fleet.send_all([request() for _ in range(200)])
        assert set(outcomes(fleet, calls)) == {"ok"}
        assert proxy.refused == 1

        fleet.redis.script_flush()
        unspent = [b'"claim"']
        proxy.deafens = lambda data: bool(unspent) and unspent[0] in data and unspent.pop()
        assert all(fleet.reply(again(fleet, call))["replayed"] for call in calls[:20])
        assert not unspent
        assert set(starts(fleet, calls)) == {1}
        assert not worker.logs("does not answer")
        assert fleet.cli("status").returncode == 0
        assert proxy.refused == 2
        assert worker.stop() == 0
