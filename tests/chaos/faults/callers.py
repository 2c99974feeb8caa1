"""What callers do to a fleet, and the loss of the servers that they call through."""

import time
from functools import partial

from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.chaos.scene import LEASE_SECONDS, PARTITIONS, wait

# A wave is more than a worker takes on of one flow, and more than the tool's limit lets through until the next.
WAVE_CALLS, WAVE_SECONDS, MOST_WAVES = 1600, 2, 20


def duplicate(scene, rng, *, deliberate):
    calls = scene.wait_busy()[:20] + rng.choices(scene.traffic.recent(), k=40)
    seen = len(scene.history.replies)
    names = {scene.traffic.resend(call, rng, deliberate=deliberate) for call in calls}

    def recognized():
        nonlocal seen
        replies = scene.history.replies[seen:]
        seen += len(replies)
        return any(r.name in names and (r.get("replayed") or r.get("error") == "in_progress") for r in replies)

    wait(recognized, "a worker to recognize a duplicate")
    return f"{len(calls)} requests"


def flood(scene, rng):
    def overflowed():
        partitions = [TopicPartition(scene.fleet.topic("overflow"), number) for number in range(PARTITIONS)]
        return scene.fleet.recorder.offsets(partitions, OffsetSpec.latest())

    def served(since):
        return any(reply.key == b"flooder" for reply in scene.history.replies[since:])

    # One wave may be served before the worker's patience ends, so they come until the backlog outlasts it.
    before, partition, waves = overflowed(), rng.randrange(PARTITIONS), 0
    while not waves or overflowed() == before:
        assert waves < MOST_WAVES, "nothing overflowed"
        since, waves = len(scene.history.replies), waves + 1
        for _ in range(WAVE_CALLS):
            scene.traffic.send("flood", rng, partition)
        wait(partial(served, since), "the flood's partition to have a live owner")
        time.sleep(WAVE_SECONDS)
    return f"{waves * WAVE_CALLS} calls to one partition"


def kill_server(scene, rng, *, route):
    web = scene.web
    wait(lambda: web.waiting[route].intersection(scene.running()), f"a call through the {route} to be running")
    (server := web.servers[route]).kill()
    cut_off = set(web.waiting[route])
    wait(lambda: web.start(route), f"another {route} to start")
    wait(lambda: not cut_off or cut_off - web.waiting[route], "a caller that was cut off to get its answer")
    return f"process {server.pid}, with {len(cut_off)} callers waiting"


def resend_after(scene, rng, began):
    """Send calls again under new request ids: those that ran about the time of a fault, the newest, and old ones."""
    traffic, near = scene.traffic, []
    for claim in reversed(scene.proxy.claims):
        if claim.opened < began - LEASE_SECONDS:
            break
        near.append(claim.call)
    calls = {*rng.sample(near, min(len(near), 100)), *near[:20], *scene.running()[:20], *traffic.sample(rng, 30)}
    finished, unfinished = set(), set()

    def both():
        for call in sorted({*calls, *traffic.recent()[-5:]} - finished - unfinished):
            (finished if scene.history.finals_to((*call, call[1])) else unfinished).add(call)
            traffic.resend(call, rng, deliberate=True)
        if not finished:
            calls.update(reply.name[:2] for reply in scene.history.replies[-20:] if reply.name[:2] in traffic.kinds)
        return finished and unfinished

    wait(both, "a finished call and an unfinished one to send again")
    return f"{len(finished)} finished and {len(unfinished)} unfinished calls sent again"
