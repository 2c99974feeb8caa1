"""taskiq on Kafka with results in Redis, using its fast options: uvloop, orjson and hiredis."""

import sys

import orjson
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from redis import Redis
from taskiq import TaskiqMessage
from taskiq.serializers import ORJSONSerializer
from taskiq_aio_kafka import AioKafkaBroker
from taskiq_redis import RedisAsyncResultBackend

from benchmarks import topics
from benchmarks.trial import Trial
from benchmarks.workloads import WORKLOADS

trial = Trial.current()
workload = WORKLOADS[trial.workload]
results = RedisAsyncResultBackend(
    trial.redis, result_ex_time=86_400, serializer=ORJSONSerializer(), protocol=2, socket_timeout=None
)
broker = AioKafkaBroker(trial.kafka, trial.topic("calls")).with_serializer(ORJSONSerializer())
broker = broker.with_result_backend(results)
broker.configure_consumer(
    group_id=trial.namespace,
    auto_offset_reset="earliest",
    # Its default is kafka-python's class of this name, which aiokafka cannot use.
    partition_assignment_strategy=(RoundRobinPartitionAssignor,),
)


async def work(n: int) -> int:
    return await workload(n)


broker.register_task(work, task_name="work")


async def fill() -> None:
    await topics.create(trial, "calls")
    messages = (
        TaskiqMessage(task_id=f"call-{n}", task_name="work", labels={}, args=[], kwargs={"n": n})
        for n in range(trial.calls)
    )
    await topics.fill(trial, (broker.formatter.dumps(message).message for message in messages))


async def verify() -> None:
    with Redis.from_url(trial.redis) as redis:
        stored = [orjson.loads(value) for value in redis.mget([f"call-{n}" for n in range(trial.calls)]) if value]
    if wrong := [result for result in stored if result["is_err"]]:
        sys.exit(f"{len(wrong)} results are errors, such as {wrong[0]}")
    trial.expect_each_call_once("a result", (result["return_value"] for result in stored))
