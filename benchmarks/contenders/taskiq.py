"""taskiq on Kafka with results in Redis, using its fast options: uvloop, orjson and hiredis."""

from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from taskiq.serializers import ORJSONSerializer
from taskiq_aio_kafka import AioKafkaBroker
from taskiq_redis import RedisAsyncResultBackend

from benchmarks.trial import Trial
from benchmarks.workloads import perform

trial = Trial.current()
results = RedisAsyncResultBackend(
    trial.results, result_ex_time=86_400, serializer=ORJSONSerializer(), protocol=2, socket_timeout=None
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
    return await perform(trial.workload, n)


broker.register_task(work, task_name="work")
