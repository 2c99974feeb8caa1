"""Membership of the workers' consumer group: assignments, polling and commits."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from toolfleet.background import Background
from toolfleet.broker import connection
from toolfleet.broker.internals import coordinator
from toolfleet.broker.internals.fetching import speed_up_fetches
from toolfleet.broker.internals.topic_ids import fetch_topic_ids
from toolfleet.broker.polling import Poller
from toolfleet.broker.record import Partition, Record
from toolfleet.errors import SetupError
from toolfleet.retrying import until_it_works
from toolfleet.settings import Settings

log = structlog.get_logger()
T = TypeVar("T")

_SHORTEST_SESSION_SECONDS = 6  # what a broker accepts by default
_REQUEST_SECONDS = 3
_LEAVE_SECONDS = 2
_DISCONNECT_SECONDS = 8  # more than leaving and closing the consumer can take
_COMMIT_EVERY_SECONDS = 0.5
_COPY_ALL_EVERY = 10  # every so many commits, in case Redis has lost the copy of an idle partition's
_RETRY_SECONDS = 0.1
_STALL_SECONDS = 30
_FORBIDDEN: tuple[type[Exception], ...] = (errors.GroupAuthorizationFailedError, errors.TopicAuthorizationFailedError)
_TEMPORARY: tuple[type[Exception], ...] = (SetupError, *connection.FAILURES)


class Commit(NamedTuple):
    offset: int
    metadata: str


class Member(Protocol):
    """The worker's side of the group."""

    def assigned(self, commits: Mapping[Partition, Commit | None]) -> Mapping[Partition, int]:
        """These partitions, and no others, are now its own. Returns the offset to read each from."""

    def received(self, partition: Partition, records: list[Record], position: int, end: int) -> None: ...

    def uncommitted(self) -> Mapping[Partition, Commit]: ...

    def committed(self, commits: Mapping[Partition, Commit]) -> None: ...


class Copies(Protocol):
    """A second copy of the commits. Each is for the topic that has this id, and not for a later one of its name."""

    async def restore(self, topic_ids: Mapping[Partition, str]) -> Mapping[Partition, Commit]:
        """The copies for these partitions, of which Kafka has no commit."""

    def keep(self, partition: Partition, topic_id: str, commit: Commit) -> None: ...


class Group:
    """Stays in the group until it leaves or is cancelled. A consumer that fails or stalls is replaced by a new one."""

    def __init__(
        self, settings: Settings, name: str, topics: list[str], member: Member, copies: Copies | None = None
    ) -> None:
        self._settings = settings
        self._name = name
        self._topics = topics
        self._member = member
        self._copies = copies
        self._topic_ids: dict[str, str] = {}
        self._consumer: Any = None
        self._poller = Poller(None)
        self._background = Background(connection.log_unexpected)
        self._adopting: asyncio.Task[None] | None = None
        self._paused: set[Partition] = set()
        self._committing = asyncio.Lock()
        self._stored: dict[Partition, Commit] = {}
        self._restored: dict[Partition, Commit] = {}  # from a copy, and not yet back in Kafka
        self._offsets_gone = False
        self._membership: asyncio.Task[None] | None = None
        self._left = False
        self.ends: dict[Partition, int] = {}
        self.joined = asyncio.Event()
        self.reachable = True

    async def run(self) -> None:
        """Returns after `leave`. Raises any failure that joining anew would not mend."""
        if self._left:
            return
        self._membership = asyncio.create_task(self._stay_member())
        try:
            await self._membership
        except asyncio.CancelledError:
            if not self._left or ((task := asyncio.current_task()) and task.cancelling()):
                raise

    async def leave(self) -> None:
        """Commit, then leave for good, so that the others take the partitions at once. Takes bounded time."""
        if not self._left:
            self._left = True
            try:
                await self.commit()
            finally:
                if self._membership:
                    self._membership.cancel()
        if self._membership:
            await asyncio.wait([self._membership], timeout=_DISCONNECT_SECONDS)

    async def _stay_member(self) -> None:
        try:
            while not self._left:  # a task group drops a cancellation that comes together with a failure
                try:
                    await self._be_member()
                except* _FORBIDDEN as refusals:
                    cause = refusals.exceptions[0]
                    raise SetupError(f"Kafka refuses this worker: {cause!r}; grant it the workers' ACLs") from None
                except* _TEMPORARY as failures:
                    log.warning("joining the group anew", cause=repr(failures.exceptions[0]))
                await self._disconnect()
                await asyncio.sleep(0.5)
        finally:
            await self._disconnect()

    async def _be_member(self) -> None:
        session = max(self._settings.lease_seconds, _SHORTEST_SESSION_SECONDS)
        self._consumer = AIOKafkaConsumer(
            **connection.consumer_options(self._settings, request_seconds=session + 10),
            group_id=self._name,
            session_timeout_ms=int(session * 1000),
            heartbeat_interval_ms=500,  # a member learns of a rebalance only by a heartbeat
            metadata_max_age_ms=30_000,
        )
        self._poller, self._background = Poller(self._consumer), Background(connection.log_unexpected)
        await connection.start(self._consumer, self._settings)
        speed_up_fetches(self._consumer)
        self._consumer.subscribe(self._topics, listener=_Listener(self, self._background))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._background.watch())
            tasks.create_task(self._commit_often())
            tasks.create_task(self._watch_ends())
            while True:
                for partition, records in (await self._poller.poll(0.5)).items():
                    if (position := self._poller.positions.get(partition)) is not None:
                        end = self.ends[partition] = max(self._consumer.highwater(partition) or 0, position)
                        self._member.received(partition, records, position, end)

    async def _disconnect(self) -> None:
        self._forget_assignment()
        self.joined.clear()
        if consumer := self._consumer:
            self._consumer = None
            try:
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await coordinator.leave_group(consumer)
            except connection.FAILURES as error:
                log.warning("cannot tell Kafka that this worker leaves the group", cause=type(error).__name__)
            finally:
                await connection.stop(consumer)

    def _forget_assignment(self) -> None:
        self._poller.positions.clear()
        if self._adopting:
            self._adopting.cancel()

    async def on_revoked(self) -> None:
        await self.commit()
        self._forget_assignment()

    def on_assigned(self, partitions: set[Partition]) -> None:
        # Paused at once, so that nothing is read before we know where to start. No heartbeats run in this callback.
        self._consumer.pause(*partitions)
        self._adopting = self._background.start(self._adopt(partitions))

    async def _adopt(self, partitions: set[Partition]) -> None:
        topics = {topic for topic, _ in partitions}
        ask_ids = partial(self._ask, partial(fetch_topic_ids, self._consumer, topics))
        # Before and after, or a topic that is created anew in between could be paired with the old one's offsets.
        before, stored, after = await ask_ids(), await self._fetch_commits(partitions), await ask_ids()
        ids = dict(before.items() & after.items())
        lacking = {p: ids[p[0]] for p in partitions - stored.keys() if p[0] in ids}
        restored = dict(await self._copies.restore(lacking)) if self._copies and lacking else {}
        self._topic_ids, self._stored, self._restored, self._offsets_gone = ids, stored, restored, False
        self._copy(stored)  # an operator may have reset them, or a worker that keeps no copy moved them
        commits = {p: stored.get(p) or restored.get(p) for p in partitions}
        self._paused &= partitions
        self.ends = {partition: end for partition, end in self.ends.items() if partition in partitions}
        for partition, offset in self._member.assigned(commits).items():
            self._poller.seek(partition, offset)
        self._consumer.resume(*(partitions - self._paused))
        self.joined.set()

    async def _fetch_commits(self, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        found = await self._ask(partial(coordinator.fetch_commits, self._consumer, partitions))
        return {partition: Commit(*commit) for partition, commit in found.items()}

    async def _ask(self, ask: Callable[[], Awaitable[T]]) -> T:
        """Asks until the coordinator answers: taking silence for "no commit" would run old calls again."""
        try:
            return await ask()
        except connection.FAILURES as error:
            if self.reachable:
                log.warning("cannot read the group's offsets yet", cause=repr(error))
            return await until_it_works(ask, error, on=connection.FAILURES, seconds=_RETRY_SECONDS)

    def _copy(self, commits: Mapping[Partition, Commit]) -> None:
        for partition, commit in commits.items():
            if self._copies and (topic_id := self._topic_ids.get(partition[0])):
                self._copies.keep(partition, topic_id, commit)

    def pause(self, partition: Partition, paused: bool) -> None:
        """Stop or go on fetching. Unlike aiokafka's own, this state survives a rebalance."""
        if paused != (partition in self._paused):
            self._paused ^= {partition}
            if partition in self._poller.positions:
                (self._consumer.pause if paused else self._consumer.resume)(TopicPartition(*partition))

    async def commit(self) -> None:
        """Commit what there is to commit. A failure costs only repeated deliveries, so it is logged and no more."""
        if not self._poller.positions:
            return
        try:
            async with asyncio.timeout(_REQUEST_SECONDS), self._committing:
                wanted = {**self._restored, **self._member.uncommitted()}
                commits = {p: commit for p, commit in wanted.items() if p in self._poller.positions}
                if commits:
                    # Missing offsets are the only sign that a topic was created anew and has grown past our position.
                    consumer = self._consumer
                    found = await self._fetch_commits(commits)
                    if (self._stored.keys() & commits.keys()) - found.keys():
                        self._offsets_gone = True
                        return
                    # An evicted member has no generation, so Kafka would let it overwrite an operator's reset.
                    if not coordinator.is_member(consumer):
                        return
                    await coordinator.commit_once(consumer, commits)
                    self._stored.update(commits)
                    self._restored = {p: commit for p, commit in self._restored.items() if p not in commits}
                    self._copy(commits)
                    self._member.committed(commits)
        except connection.FAILURES as error:
            if self.reachable:
                log.warning("a commit failed", cause=type(error).__name__)

    async def _commit_often(self) -> None:
        for turn in itertools.count(1):
            await asyncio.sleep(_COMMIT_EVERY_SECONDS)
            await self.commit()
            if turn % _COPY_ALL_EVERY == 0 and self._poller.positions:
                self._copy(self._stored)
            if self._offsets_gone:
                self._offsets_gone = False
                raise errors.KafkaError("the group's offsets are gone, so a topic may have been created anew")

    async def _watch_ends(self) -> None:
        """Learn the backlog, which fetches do not tell while paused, and notice a consumer that reads nothing."""
        still: dict[tuple[Partition, int], int] = {}
        while True:
            await asyncio.sleep(1)
            positions = self._poller.positions
            try:
                async with asyncio.timeout(_REQUEST_SECONDS):
                    if positions:
                        ends = await self._consumer.end_offsets([TopicPartition(*p) for p in positions])
                    else:
                        ends = {}
                        await self._consumer.topics()
            except connection.FAILURES:
                self._note_reachable(False)
                continue
            self._note_reachable(True)
            self.ends.update({p: end for p, end in ends.items() if p in positions})
            behind = [(p, at) for p, at in positions.items() if at < ends.get(p, 0) and p not in self._paused]
            still = {place: still.get(place, 0) + 1 for place in behind}
            if max(still.values(), default=0) > _STALL_SECONDS:
                raise errors.KafkaError(f"records have waited unread for {_STALL_SECONDS} s")

    def _note_reachable(self, reachable: bool) -> None:
        if reachable and not self.reachable:
            log.info("Kafka answers again")
        elif self.reachable and not reachable:
            log.warning("Kafka does not answer", kafka=self._settings.kafka)
        self.reachable = reachable


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """aiokafka would log an exception in these callbacks, and go on as if they had worked."""

    def __init__(self, group: Group, background: Background) -> None:
        self._group = group
        self._background = background

    async def on_partitions_revoked(self, revoked: set[Partition]) -> None:
        try:
            await self._group.on_revoked()
        except Exception as error:
            self._background.fail(error)

    def on_partitions_assigned(self, assigned: set[Partition]) -> None:
        try:
            self._group.on_assigned(assigned)
        except Exception as error:
            self._background.fail(error)
