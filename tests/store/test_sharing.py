"""What calls with files share in a worker: its disk, its threads and its memory."""

import asyncio
import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import PATIENCE
from toolfleet.settings import Settings
from toolfleet.store.objects import Objects, Owner
from toolfleet.store.spool import CHUNK_BYTES, Spool
from toolfleet.worker.storing.disk import Disk
from toolfleet_contracts.stored import Ref


async def test_two_tenants_queues_leave_a_third_its_share_of_the_disk():
    disk = Disk(900)
    queued = [asyncio.create_task(disk.take(tenant, 10)) for _ in range(100) for tenant in ("a", "b")]
    await asyncio.sleep(0)
    assert disk.used == 600
    await asyncio.wait_for(disk.take("c", 300), PATIENCE)
    disk.free("c", 300)
    disk.free("a", 10)
    await asyncio.sleep(0)
    assert sum(task.done() for task in queued) == 61
    for task in queued:
        task.cancel()


async def test_a_file_is_copied_while_handlers_fill_asyncios_threads():
    loop, done = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    loop.run_in_executor(None, done.wait)
    spool = Spool.of(b"x" * 2 * CHUNK_BYTES)
    try:
        assert (await asyncio.wait_for(Spool.of_stream(spool.chunks()), PATIENCE)).sha256 == spool.sha256
    finally:
        done.set()


async def test_only_a_few_old_files_are_written_again_at_once(tmp_path, monkeypatch):
    objects, owner = Objects(Settings(store=tmp_path.as_uri())), Owner.of("acme", None)
    refs = [Ref(1, hashlib.sha256(bytes([n])).hexdigest()) for n in range(50)]
    for n, ref in enumerate(refs):
        await objects.put(owner, ref, bytes([n]))
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    writing, counts = set(), []

    async def put(_, ref, __):
        writing.add(ref)
        counts.append(len(writing))
        await asyncio.sleep(0.05)
        writing.remove(ref)

    monkeypatch.setattr(objects, "put", put)
    await asyncio.gather(*(objects.renew(owner, ref) for ref in refs))
    assert (len(counts), max(counts) <= 8) == (50, True)
