"""The floor: a plain aiokafka loop that copies requests to the replies topic."""

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks.trial import Trial

trial = Trial.current()


async def serve() -> None:
    replies = trial.topic("replies")
    consumer = AIOKafkaConsumer(
        trial.topic("calls"), bootstrap_servers=trial.kafka, group_id=trial.namespace, auto_offset_reset="earliest"
    )
    producer = AIOKafkaProducer(bootstrap_servers=trial.kafka, acks="all", max_batch_size=256 << 10)
    async with consumer, producer:
        while True:
            for partition, records in (await consumer.getmany(timeout_ms=1000)).items():
                for record in records:
                    await producer.send(replies, record.value, key=record.key, partition=partition.partition)


if __name__ == "__main__":
    uvloop.run(serve())
