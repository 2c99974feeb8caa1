"""Dramatiq with its queue and results in Redis, and no other middleware. Run as a program, it fills the queue."""

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend
from redis import Redis

from benchmarks.trial import Trial
from benchmarks.workloads import perform_blocking

trial = Trial.current()


def connect(url: str) -> Redis:
    # redis-py's pool raises at its limit, and each greenlet may hold a connection.
    return Redis.from_url(url, max_connections=4000, protocol=2, socket_timeout=None)


def work(n: int) -> int:
    return perform_blocking(trial.workload, n)


results = RedisBackend(client=connect(trial.results), use_namespace_prefix_keys=True)
broker = RedisBroker(client=connect(trial.redis), middleware=[Results(backend=results, store_results=True)])
dramatiq.set_broker(broker)
actor = dramatiq.actor(work)

if __name__ == "__main__":
    for n in range(trial.calls):
        broker.enqueue(actor.message(n).copy(message_id=f"call-{n}"))
