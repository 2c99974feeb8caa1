"""The servers, workers and callers of a run, and the record of what was done to them."""

import math
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle

from scripts import release
from scripts.stack import Kafka, Redis
from tests.chaos.proxy import Proxy
from tests.chaos.traffic import Traffic
from tests.support.fleet import TOOLFLEET, Fleet
from tests.support.waiting import PATIENCE, eventually

APP = "tests.chaos.app:tools"
PARTITIONS = 12
LEASE_SECONDS = 3
SETTINGS = {"lease_seconds": LEASE_SECONDS, "drain_seconds": 10, "concurrency": 200}
SETTINGS |= {"tracing": True, "policy_function": "tests.chaos.app:decide"}
POLICY = "[tenants.metered]\nrate = 20\nconcurrency = 2\n"
NEW_POLICY = '[tenants."*"]\nwaiting = 5000\n'
"""What the last release cannot read."""
EXPECTED_ERRORS = ()
"""Phrases of the errors that workers may log."""

# A broker that was killed may not register again until its old session has run out.
_KAFKA = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 500}
# With everysec, Redis answers before it writes while a sync is slow, so a kill could lose an acknowledged claim.
_REDIS = {"appendfsync": "always"}

# Faults overlap, so one may have to wait out a restart of the broker and then a rebalance.
wait = partial(eventually, timeout=2 * PATIENCE)


@dataclass
class Cutoff:
    """A time in which a fault kept one worker, or with None all of them, from the ledger."""

    worker: str | None
    began: float
    ended: float = math.inf


class Scene:
    def __init__(self, folder, seed, with_release=False):
        self.folder, self.seed = folder, seed
        self._policy = POLICY if with_release else POLICY + NEW_POLICY
        self._commands = cycle([[release.program("toolfleet")], TOOLFLEET] if with_release else [TOOLFLEET])
        self.serving = []
        self.urls = {}
        self.cutoffs = []
        self.struck = []
        self.mishaps = []
        self._outages = []

    def __enter__(self):
        with ExitStack() as stack:
            self.redis = stack.enter_context(Redis(self.folder / "redis", _REDIS))
            self.kafka = stack.enter_context(Kafka(self.folder / "kafka", _KAFKA))
            self.proxy = stack.enter_context(Proxy(self.redis.port))
            (policy := self.folder / "policy.toml").write_text(self._policy)
            settings = SETTINGS | {"policy": policy}
            fleet = Fleet(self.kafka.bootstrap, self.redis.url, self.folder, partitions=PARTITIONS, **settings)
            self.fleet = stack.enter_context(fleet)
            self.history = fleet.history
            self.traffic = Traffic(fleet, self.seed)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add_workers(self, count):
        """A worker refuses to start while a server is down. As a supervisor would, start another in its place."""
        added = []
        while len(added) < count:
            wait(lambda: all(end < math.inf for (end,) in self._outages), "the servers to be back")
            began = time.time()
            for worker in [self._spawn() for _ in range(count - len(added))]:
                wait(lambda w=worker: w.logs("ready") or not w.alive, f"worker {worker.pid} to be ready")
                if worker.alive:
                    added.append(worker)
                else:
                    worker.wait_exit()
                    assert any(end > began for (end,) in self._outages), f"a worker did not start:\n{worker.tail()}"
        self.serving += added
        return added

    def _spawn(self):
        url = self.proxy.new_url()
        worker = self.fleet.start_worker(APP, wait=False, toolfleet=next(self._commands), redis=url)
        self.urls[worker] = url
        return worker

    def stop_workers(self, workers):
        for worker in workers:
            self.serving.remove(worker)
            worker.terminate()
        for worker in workers:
            code = worker.wait_exit()
            assert code == 0 and worker.logs("draining"), f"worker {worker.pid} answered SIGTERM with exit code {code}"

    def running(self, worker=None):
        """The guarded calls that this worker, or any, has claimed in the last second and not yet recorded."""
        return [
            claim.call
            for claim in self.proxy.open_claims()
            if worker is None or claim.worker == self.urls[worker]
            if claim.opened > time.time() - 1 and self.traffic.is_guarded(claim.call)
        ]

    def wait_busy(self, worker=None):
        return wait(lambda: self.running(worker), "a guarded call to be running")

    def busy_worker(self, rng):
        self.wait_busy(worker := rng.choice(self.serving))
        return worker

    @contextmanager
    def cutting_off(self, worker=None):
        """Calls whose claims are open meanwhile may end as unknown. No others may."""
        self.cutoffs.append(cutoff := Cutoff(worker and self.urls[worker], time.time()))
        yield
        if worker is None or worker.alive:  # a dead worker's last claims may still be on their way
            cutoff.ended = time.time()

    @contextmanager
    def outage(self):
        self._outages.append(end := [math.inf])
        yield
        end[0] = time.time()
