"""FastStream on Kafka, as `pooled WORKERS` or `batch [RECORDS]`, with its type casting and logging off."""

import asyncio
import sys
from typing import Any

import uvloop
from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker

from benchmarks.trial import PARTITIONS, Trial
from benchmarks.workloads import perform

REPLIES_A_BATCH = 2000  # publish_batch refuses more than fits one Kafka batch.
# Single replies are cheaper gathered into batches. A pool of one sends only when a batch is full, so those are small.
PRODUCER = {"linger_ms": 50, "max_batch_size": 32 << 10} if "pooled" in sys.argv else {"max_batch_size": 512 << 10}

trial = Trial.current()
replies = trial.topic("replies")
broker = KafkaBroker(trial.kafka, acks="all", apply_types=False, logger=None, **PRODUCER)


async def answer(request: dict[str, Any]) -> dict[str, Any]:
    return {"id": request["id"], "content": await perform(trial.workload, request["arguments"]["n"])}


async def one(request: dict[str, Any]) -> None:
    # The offset may be committed already, so waiting for Kafka's acknowledgement would protect nothing.
    await broker.publish(await answer(request), replies, no_confirm=True)


async def many(requests: list[dict[str, Any]]) -> None:
    if trial.workload == "noop":
        answers = [await answer(request) for request in requests]  # Tasks would only slow it down.
    else:
        answers = await asyncio.gather(*map(answer, requests))
    sent = [
        await broker.publish_batch(
            *answers[start : start + REPLIES_A_BATCH], topic=replies, partition=turn % PARTITIONS, no_confirm=True
        )
        for turn, start in enumerate(range(0, len(answers), REPLIES_A_BATCH))
    ]
    await asyncio.gather(*sent)


def main(mode: str, size: str | None = None) -> None:
    source = {"group_id": trial.namespace, "auto_offset_reset": "earliest"}
    limit = int(size) if size else None
    if mode == "pooled":
        broker.subscriber(trial.topic("calls"), max_workers=limit, **source)(one)
    else:
        broker.subscriber(trial.topic("calls"), batch=True, max_records=limit, ack_policy=AckPolicy.ACK, **source)(many)
    uvloop.run(FastStream(broker, logger=None).run())


if __name__ == "__main__":
    main(*sys.argv[1:])
