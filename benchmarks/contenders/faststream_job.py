"""FastStream doing toolfleet's job, as `serial`, `tasks LIMIT` or `batch [RECORDS]`.

Each call is validated, proposed to the audit, claimed, run, recorded, audited and answered, and only then committed.
"""

import asyncio
import sys
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import aiokafka
import uvloop
from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker, TopicPartition
from redis.asyncio import Redis

from benchmarks.contenders.job import RETENTION_SECONDS, Call, Outcome
from benchmarks.trial import PARTITIONS, Trial
from benchmarks.workloads import perform

COMMIT_SECONDS = 0.5
RECORDS_A_BATCH = 1000  # publish_batch refuses more than fits one Kafka batch.
CLAIM_ALL = """
local earlier = {}
for i, key in ipairs(KEYS) do earlier[i] = redis.call('SET', key, ARGV[i + 1], 'NX', 'GET', 'EX', ARGV[1]) end
return earlier
"""
RECORD_ALL = "for i, key in ipairs(KEYS) do redis.call('SET', key, ARGV[i + 1], 'EX', ARGV[1]) end"

trial = Trial.current()
calls, audit, replies = map(trial.topic, ("calls", "audit", "replies"))
# Large Kafka batches, since aiokafka is slow when many senders wait for room in one.
broker = KafkaBroker(trial.kafka, acks="all", apply_types=False, logger=None, max_batch_size=512 << 10)
app = FastStream(broker, logger=None)
redis: Any = Redis.from_url(trial.results, max_connections=4000, protocol=2, socket_timeout=None)


async def run(call: Call, earlier: bytes | None) -> Outcome:
    return call.replay(earlier) if earlier else {"ok": True, "content": await perform(trial.workload, call.n)}


async def serve_one(record: Any) -> None:
    call, partition = Call(record.value), record.partition
    await broker.publish(call.audit(), audit, partition=partition)
    earlier = await redis.set(call.key, call.entry(), nx=True, get=True, ex=RETENTION_SECONDS)
    outcome = await run(call, earlier)
    if not earlier:
        await redis.set(call.key, call.entry(outcome), ex=RETENTION_SECONDS)
    audited = await broker.publish(call.audit(outcome), audit, partition=partition, no_confirm=True)
    await broker.publish(call.reply(outcome), replies, partition=partition)
    await audited


async def serve_many(records: Sequence[Any]) -> None:
    batch, first = [Call(record.value) for record in records], records[0].partition
    await publish_all(audit, first, [call.audit() for call in batch])
    found = await apply(CLAIM_ALL, {call.key: call.entry() for call in batch})
    earlier = [found[call.key] for call in batch]
    runs = map(run, batch, earlier)
    # Tasks would only slow a no-op down.
    outcomes = [await each for each in runs] if trial.workload == "noop" else await asyncio.gather(*runs)
    ended = list(zip(batch, outcomes, strict=True))
    await apply(RECORD_ALL, {call.key: call.entry(outcome) for call, outcome in ended if not found[call.key]})
    await asyncio.gather(
        publish_all(audit, first, [call.audit(outcome) for call, outcome in ended]),
        publish_all(replies, first, [call.reply(outcome) for call, outcome in ended]),
    )


async def apply(script: str, entries: dict[str, bytes]) -> dict[str, bytes | None]:
    results = await redis.eval(script, len(entries), *entries, RETENTION_SECONDS, *entries.values())
    return dict(zip(entries, results or (), strict=False))


async def publish_all(topic: str, first_partition: int, bodies: list[bytes]) -> None:
    sent = [
        await broker.publish_batch(
            *bodies[start : start + RECORDS_A_BATCH], topic=topic, partition=turn % PARTITIONS, no_confirm=True
        )
        for turn, start in enumerate(range(0, len(bodies), RECORDS_A_BATCH), first_partition)
    ]
    await asyncio.gather(*sent)


class Tasks:
    """A task for each message. FastStream's own pool commits on a timer, finished or not, so this keeps the offsets."""

    def __init__(self, limit: int) -> None:
        self._slots = asyncio.Semaphore(limit)
        self._open: dict[int, deque[tuple[int, asyncio.Task[None]]]] = defaultdict(deque)

    async def start(self, record: Any) -> None:
        await self._slots.acquire()
        self._open[record.partition].append((record.offset, asyncio.create_task(self._serve(record))))

    async def _serve(self, record: Any) -> None:
        try:
            await serve_one(record)
        finally:
            self._slots.release()

    async def keep_committing(self, subscriber: Any) -> None:
        while True:
            await asyncio.sleep(COMMIT_SECONDS)
            offsets = {}
            for partition, started in self._open.items():
                while started and started[0][1].done():
                    offset, task = started.popleft()
                    task.result()  # A failure stops the worker before its call is committed.
                    offsets[aiokafka.TopicPartition(calls, partition)] = offset + 1
            if offsets:
                await subscriber.consumer.commit(offsets)


async def undecoded(message: Any) -> Any:
    """pydantic reads the bytes faster than it reads what FastStream would make of them."""
    return message.raw_message


async def main(mode: str, size: str | None = None) -> None:
    source = {"group_id": trial.namespace, "auto_offset_reset": "earliest", "decoder": undecoded, "no_reply": True}
    # What max_workers does when it commits afterwards, without the rebalances as its consumers join.
    apart = [{"partitions": [TopicPartition(calls, number)], **source} for number in range(PARTITIONS)]
    beside = []
    if mode == "tasks":
        tasks, subscriber = Tasks(int(size or 1)), broker.subscriber(calls, ack_policy=AckPolicy.MANUAL, **source)
        subscriber(tasks.start)
        beside.append(tasks.keep_committing(subscriber))
    elif mode == "serial":
        for options in apart:
            broker.subscriber(ack_policy=AckPolicy.ACK, **options)(serve_one)
    elif size:  # One partition's batch runs while another's waits for Kafka or Redis.
        for options in apart:
            broker.subscriber(batch=True, max_records=int(size), ack_policy=AckPolicy.ACK, **options)(serve_many)
    else:
        broker.subscriber(calls, batch=True, ack_policy=AckPolicy.ACK, **source)(serve_many)
    await asyncio.gather(app.run(), *beside)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
