"""A model's real calls, repeated ids and all."""

import asyncio
import json
from collections import Counter


async def test_two_workers_answer_every_recorded_call_twice_and_write_once(corpus, make_fleet):
    rows = [json.loads(line) for line in (corpus / "tau-airline-calls.jsonl").read_text(encoding="utf-8").splitlines()]
    fleet = make_fleet(partitions=4)
    workers = fleet.start_workers(2, "tests.fleet.corpus_app:tools")

    def send(client, line, row):
        call = row["tool_call"]
        return client.call(
            call["function"]["name"],
            call["function"]["arguments"],
            call_id=call["id"],
            tenant=row["session"].partition("-")[0],
            session_id=row["session"],
            turn=row["turn"],
            context={"line": line},
            allow_writes=True,
        )

    rounds = []
    for _ in range(2):
        async with fleet.client() as client:
            rounds.append(await asyncio.gather(*(send(client, line, row) for line, row in enumerate(rows))))

    written = []
    for row, first, second in zip(rows, *rounds, strict=True):
        failed = row["result"].startswith("Error")
        for reply in (first, second):
            assert (reply.error, reply.detail or reply.content) == ("failed" if failed else None, row["result"])
            assert (reply.id, reply.call_id) == (first.id, row["tool_call"]["id"])
        assert (first.replayed, second.replayed) == (False, row["writes"] and not failed)
        written += [first.id] * (row["writes"] and not failed)
    assert len({reply.id for reply in rounds[0]}) == len(rows) == 572
    assert written and Counter(step["id"] for step in fleet.journal.effects()) == dict.fromkeys(written, 1)
    assert {step["pid"] for step in fleet.journal.starts()} == {worker.pid for worker in workers}
