"""What stands in for Kafka, the ledger and the store when a call is served with no servers. See offline.py."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping
from typing import Any, TypeVar

from toolfleet.broker import Headers
from toolfleet.broker.writer import Ack, Writer
from toolfleet.ledger.calls import STALE, Response
from toolfleet.ledger.calls import Step as CallStep
from toolfleet.ledger.limits import InTheWay, Limits, Permits
from toolfleet.ledger.status import Found, Statuses
from toolfleet.settings import Settings
from toolfleet.store import errors
from toolfleet.store.file import File, ref_of, spool_of
from toolfleet.store.objects import Objects, Owner
from toolfleet.store.spool import Spool
from toolfleet.tools.pause import Pause
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.call.claim import Claim
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.values import Call
from toolfleet_contracts import Reply, Request, jsontext
from toolfleet_contracts.stored import Ref

T = TypeVar("T")


def resolved(result: T) -> asyncio.Future[T]:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    future.set_result(result)
    return future


class FilesInMemory(Objects):
    """Holds the files among one call's arguments. Those that the call returns are only described."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._files: dict[Ref, Spool | None] = {}

    def take_files(self, value: Any) -> Any:
        """The value as a caller would send it, after uploading its files."""
        if isinstance(value, File):
            self._files[ref_of(value)] = spool_of(value)
            return ref_of(value).as_file()
        if isinstance(value, Mapping):
            return {key: self.take_files(item) for key, item in value.items()}
        return [self.take_files(item) for item in value] if isinstance(value, list) else value

    async def put(self, owner: Owner, ref: Ref, data: bytes | AsyncIterable[bytes]) -> None:
        pass

    async def renew(self, owner: Owner, ref: Ref) -> None:
        if not self._files.get(ref):
            raise errors.not_found()

    async def chunks(self, owner: Owner, ref: Ref) -> AsyncGenerator[bytes]:
        spool = self._files[ref]
        assert spool is not None
        async for chunk in spool.chunks():
            yield chunk


class NoKafka(Writer):
    on_reply: Callable[[Reply], object]

    def partitions(self, topic: str) -> int:
        return 1

    def send(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        headers: Headers = (),
        timestamp: int | None = None,
    ) -> Ack:
        if topic.endswith(".replies"):
            self.on_reply(Reply.model_validate(jsontext.loads(value or b"")))
        return resolved(None)


class NoDeadLetters(Outbox):
    async def dead_letter(self, *_: object, **__: object) -> None:
        pass


class NoLimits(Permits):
    async def acquire(self, token: str, limits: Limits) -> InTheWay | None:
        return None

    def release(self, token: str, limits: Limits) -> None:
        pass


class NothingKept(Statuses):
    async def find(self, tenant: str, id: str, user_id: str | None) -> Found | None:
        return None

    def keep_update(self, request: Request, attempt: int, update: bytes, seconds: float) -> None:
        pass


class NoWaiting(Claim):
    """The next step starts at once, and any completion is there already."""

    def __init__(self, call: Call, completion: dict[str, Any] | None, max_steps: int) -> None:
        super().__init__(call)
        self._step = CallStep()
        self._completion = completion
        self._max_steps = max_steps

    @property
    def step(self) -> CallStep:
        return self._step

    async def ask(self, refusal: Outcome | None) -> Response:
        if refusal and self._step.finished:
            if refusal.is_passing:
                return Response("waiting", why="put_off")
            if self.call.tool and self.call.tool.effectful:
                return Response("unknown", why="stopped")
        return await super().ask(refusal)

    async def pause(self, pause: Pause, step: CallStep, attempts: int) -> Response:
        if pause.state is not None:
            self._step, self.attempts = CallStep("", step.finished + 1, pause.state), attempts
            return STALE if self._step.finished < self._max_steps else Response("waiting")
        if (said := self._completion) is None:
            return Response("waiting")
        certain = (
            said.get("ok")
            or not (self.call.tool and self.call.tool.effectful)
            or (said["harmless"] and not step.finished)
        )
        return Response("completed", said["outcome" if certain else "in_doubt"].encode())


class Unapproved(Claim):
    """Nobody is there to approve it."""

    @property
    def looks_first(self) -> bool:
        return True

    async def ask(self, refusal: Outcome | None) -> Response:
        return await super().ask(refusal) if refusal else Response("parked")
