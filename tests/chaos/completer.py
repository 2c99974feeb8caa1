"""The service outside to which calls hand their work. It completes them early, on time, twice or late."""

import asyncio
import random
import threading
import time
import traceback
from contextlib import contextmanager
from dataclasses import dataclass

from tests.chaos.newer_tools import TOKENS
from tests.support import journal
from tests.support.waiting import PATIENCE, JsonLines
from toolfleet import CompletionError

_WORK_SECONDS = 0.5


@dataclass
class Completion:
    call: tuple
    number: int
    """It is also the result."""
    sent: float
    answered: float
    verdict: str
    """`taken`, or why it was not."""
    asked_after: tuple | None = None
    """The name of a request that was sent once it was taken."""


class Completer:
    def __init__(self, scene):
        self.over = threading.Event()
        self._scene, self._random = scene, random.Random(f"{scene.seed} completer")
        (scene.folder / TOKENS).mkdir()
        self._jobs, self._tasks = JsonLines(scene.folder / TOKENS / "journal.jsonl"), set()

    @property
    def idle(self):
        return not self._tasks

    async def work(self):
        async with self._scene.fleet.client(timeout=3 * PATIENCE) as client:
            while not self.over.is_set():
                for job in self._jobs.new():
                    self._tasks.add(asyncio.create_task(self._do(client, job)))
                for task in [task for task in self._tasks if task.done()]:
                    self._tasks.remove(task)
                    task.result()
                await asyncio.sleep(0.05)
            for task in self._tasks:
                task.cancel()

    async def _do(self, client, job):
        scene, token, call = self._scene, job.pop("token"), (job["tenant"], job["id"])
        kind, name = scene.traffic.kinds[call], (*call, job["request_id"])
        if kind == "completed late":
            while not scene.history.finals_to(name):
                await asyncio.sleep(0.2)
        elif kind != "completed early":
            await asyncio.sleep(_WORK_SECONDS)
        journal.append(scene.folder, job | {"event": "effect", "tool": "handed_off", "kind": "guarded"})
        first = await self._complete(client, token, call, 1)
        if kind == "completed twice":
            await self._complete(client, token, call, 2)
        if kind == "completed late":
            first.asked_after = scene.traffic.resend(call, self._random, deliberate=True)
        # Redis may lose a completion that no worker has acted on. The manual says to send it again.
        sent = first.sent
        while not scene.history.finals_to(name):
            await asyncio.sleep(1)
            if any(loss.ended > sent for loss in scene.losses):
                sent = (await self._complete(client, token, call, 1)).sent

    async def _complete(self, client, token, call, number):
        sent, verdict = time.time(), "taken"
        try:
            await client.complete(token, number)
        except CompletionError as error:
            verdict = error.reason
        self._scene.completions.append(completion := Completion(call, number, sent, time.time(), verdict))
        return completion


@contextmanager
def completing(scene):
    completer = Completer(scene)

    def run():
        try:
            asyncio.run(completer.work())
        except Exception:
            scene.mishaps.append(f"the completer: {traceback.format_exc()}")

    thread = threading.Thread(target=run, name="completer", daemon=True)
    thread.start()
    try:
        yield completer
    finally:
        completer.over.set()
        thread.join()
