"""The servers, workers and callers of a run, and the record of what was done to them."""

import asyncio
import math
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from scripts import release
from scripts.stack import SentinelRedis
from tests.chaos.brokers import Brokers
from tests.chaos.newer_tools import FORM, FORM_NAME
from tests.chaos.proxy import Proxy
from tests.chaos.traffic import TENANTS, Traffic
from tests.chaos.web import GATEWAY, MCP, Web
from tests.support.fleet import Fleet
from tests.support.waiting import PATIENCE, eventually
from toolfleet import Client, StoreError

APP = "tests.chaos.app:tools"
POOL, POOL_APP = "second", "tests.chaos.pool_app:tools"
PARTITIONS = 12
LEASE_SECONDS = 3
SETTINGS = {"lease_seconds": LEASE_SECONDS, "drain_seconds": 10, "concurrency": 200}
SETTINGS |= {"tracing": True, "policy_function": "tests.chaos.app:decide"}
POLICY = "[tenants.metered]\nrate = 20\nconcurrency = 2\n"
NEW_POLICY = '[tenants."*"]\nwaiting = 5000\n'
"""What the last release cannot read."""
LOSS_ERRORS = ("Redis has lost data",)
"""Phrases of the errors that workers may log in a run where that is so."""

# With everysec, Redis answers before it writes while a sync is slow, so a restart too could lose a claim.
_REDIS = {"appendfsync": "always"}

# Faults overlap, so one may have to wait out a restart of the brokers and then a rebalance.
wait = partial(eventually, timeout=2 * PATIENCE)


@dataclass
class Cutoff:
    """A time in which a fault kept one worker, or with None all of them, from the ledger."""

    worker: int | None
    began: float
    ended: float = math.inf
    only_from_kafka: bool = False
    """It could still reach the ledger."""
    planned: bool = True


@dataclass
class Loss:
    """A fault that loses data in Redis, until a worker has claimed a call again."""

    began: float
    ended: float = math.inf


class Scene:
    """Until `upgraded` is set, all workers but one are of the last release."""

    def __init__(self, folder, seed, with_release):
        self.folder, self.seed = folder, seed
        self.serving = []
        """The default pool's workers."""
        self.pool_worker = None
        """The second pool's only one, from the upgrade on."""
        self.of_release = set()
        self.upgraded = threading.Event()
        if not with_release:
            self.upgraded.set()
        self.behind_proxies = None
        """The one worker that reaches Kafka through proxies. Copying everybody's records would slow the run."""
        self.cutoffs = []
        self.losses = []
        self.completions = []
        self.struck = []
        self.mishaps = []
        self._outages = []
        # So long a timeout that a frozen worker does not take its own pause for the store's.
        self._store = {"store": (folder / "store").resolve().as_uri(), "store_timeout_seconds": 300}

    def __enter__(self):
        with ExitStack() as stack:
            self._release = None if self.upgraded.is_set() else [release.program("toolfleet")]
            self.redis = stack.enter_context(SentinelRedis(self.folder / "redis", _REDIS))
            self.kafka = stack.enter_context(Brokers(self.folder / "kafka"))
            self.proxy = stack.enter_context(Proxy(self.redis))
            (self.folder / "release-policy.toml").write_text(POLICY)
            (policy := self.folder / "policy.toml").write_text(POLICY + NEW_POLICY)
            settings = SETTINGS | self.redis.settings | {"policy": policy}
            fleet = Fleet(self.kafka.bootstrap, self.redis.primary.url, self.folder, partitions=PARTITIONS, **settings)
            self.fleet = stack.enter_context(fleet)
            fleet.create_pool(POOL)
            for tenant in TENANTS:
                asyncio.run(self._store_client(tenant).upload(FORM, name=FORM_NAME))
            self.history = fleet.history
            self.web = stack.enter_context(Web(fleet, TENANTS, self.mishaps))
            for route in (GATEWAY, MCP):
                assert self.web.start(route), self.web.started[-1].tail()
            self.traffic = Traffic(fleet, self.web, self.seed)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def number(self, worker):
        return self.fleet.workers.index(worker)

    def fetch(self, tenant, ref):
        """What a caller would get for a ref, or why it would get nothing."""
        try:
            return asyncio.run(self._store_client(tenant).fetch(ref))
        except StoreError as error:
            return error

    def _store_client(self, tenant):
        return Client(tenant, namespace=self.fleet.namespace, **self._store)

    def add_workers(self, count, *, upgraded=False):
        added = self._start(count, partial(self._spawn, upgraded))
        self.serving += added
        return added

    def start_pool(self):
        def spawn():
            options = self.proxy.settings_for(len(self.fleet.workers)) | self._store
            return self.fleet.start_worker(POOL_APP, wait=False, own_session=True, pool=POOL, **options)

        (self.pool_worker,) = self._start(1, spawn)

    def _start(self, count, spawn):
        """A worker refuses to start while a server is down. As a supervisor would, start another in its place."""
        added = []
        while len(added) < count:
            wait(lambda: all(end < math.inf for end, everybody in self._outages if everybody), "the servers to be back")
            began = time.time()
            for worker in [spawn() for _ in range(count - len(added))]:
                wait(lambda w=worker: w.logs("ready") or not w.alive, f"worker {worker.pid} to be ready")
                if worker.alive:
                    added.append(worker)
                else:
                    worker.wait_exit()
                    if "upgrade them first" in worker.tail():  # one of the last release is listed until its lease ends
                        continue
                    ends = [end for end, everybody in self._outages if everybody or worker in self.of_release]
                    assert any(end > began for end in ends), f"a worker did not start:\n{worker.tail()}"
        return added

    def _spawn(self, upgraded):
        live = {worker for worker in self.fleet.workers if worker.alive}
        old = not (upgraded or self.upgraded.is_set()) and live - self.of_release
        options = self.proxy.settings_for(len(self.fleet.workers))
        if old:
            options |= {"toolfleet": self._release, "policy": self.folder / "release-policy.toml"}
        else:
            options |= self._store
            if self.behind_proxies not in live:
                options["kafka"] = self.kafka.proxied_bootstrap
        # Linux shares the processor out by session, and each server has one. Workers in ours would starve.
        worker = self.fleet.start_worker(APP, wait=False, own_session=True, **options)
        if old:
            self.of_release.add(worker)
        elif "kafka" in options:
            self.behind_proxies = worker
        return worker

    def stop_workers(self, workers):
        for worker in workers:
            if worker is not self.pool_worker:
                self.serving.remove(worker)
            worker.terminate()
        for worker in workers:
            code = worker.wait_exit()
            assert code == 0 and worker.logs("draining"), f"worker {worker.pid} answered SIGTERM with exit code {code}"

    def running(self, worker=None):
        """The guarded calls that this worker, or any, has claimed in the last second and not yet recorded."""
        number = worker and self.number(worker)
        return [
            claim.call
            for claim in self.proxy.open_claims()
            if number in (None, claim.worker)
            if claim.opened > time.time() - 1 and self.traffic.is_guarded(claim.call)
        ]

    def wait_busy(self, worker=None):
        return wait(lambda: self.running(worker), "a guarded call to be running")

    def busy_worker(self, rng):
        self.wait_busy(worker := rng.choice(self.serving))
        return worker

    def wait_claim(self, worker=None, *, recorded=False):
        """Wait until this worker, or any, is granted a new guarded claim, for which it needs both servers."""
        seen, number = len(self.proxy.claims), worker and self.number(worker)
        wait(
            lambda: any(
                number in (None, claim.worker) and self.traffic.is_guarded(claim.call)
                for claim in self.proxy.claims[seen:]
                if claim.closed < math.inf or not recorded
            ),
            f"{f'worker {worker.pid}' if worker else 'a worker'} to claim another guarded call",
        )

    @contextmanager
    def cutting_off(self, worker=None, **how):
        """Calls that are in flight meanwhile may end as unknown. No others may."""
        self.cutoffs.append(cutoff := Cutoff(worker and self.number(worker), time.time(), **how))
        yield
        if worker is None or worker.alive:  # a dead worker's last claims may still be on their way
            cutoff.ended = time.time()

    def add_unplanned_freezes(self):
        numbers = {worker.pid: self.number(worker) for worker in self.fleet.workers}
        for stall in self.fleet.journal.steps("stall"):
            found = Cutoff(numbers[stall["pid"]], stall["began"], stall["time"], planned=False)
            own = [cutoff for cutoff in self.cutoffs if cutoff.worker == found.worker and not cutoff.only_from_kafka]
            if not any(cutoff.began < found.ended and cutoff.ended > found.began for cutoff in own):
                self.cutoffs.append(found)

    @contextmanager
    def outage(self, *, everybody=True):
        """Workers may fail to start meanwhile. Without `everybody`, only those of the last release may."""
        self._outages.append(outage := [math.inf, everybody])
        try:
            yield
        finally:
            outage[0] = time.time()
