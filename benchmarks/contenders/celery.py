"""Celery with its queue and results in Redis, acknowledging late. Run as a program, it fills the queue."""

from celery import Celery

from benchmarks.trial import Trial
from benchmarks.workloads import perform_blocking

CONNECTIONS = 4000  # redis-py's pool raises at its limit, and each thread may hold a connection.

trial = Trial.current()
app = Celery(broker=trial.redis, backend=trial.results)
app.conf.update(
    task_acks_late=True,
    result_backend_thread_safe=True,  # Or each thread builds a backend and connects anew.
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
    redis_max_connections=CONNECTIONS,
    broker_transport_options={"max_connections": CONNECTIONS},
)


def work(n: int) -> int:
    return perform_blocking(trial.workload, n)


app.task(work, name="work")

if __name__ == "__main__":
    sender = Celery(broker=trial.redis)  # With a backend it would subscribe to every result.
    with sender.producer_or_acquire() as producer:
        for n in range(trial.calls):
            sender.send_task("work", (n,), task_id=f"call-{n}", producer=producer)
