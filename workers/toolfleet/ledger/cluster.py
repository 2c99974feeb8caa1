"""A Redis Cluster: each shard's script call goes to the primary that owns its slot."""

import asyncio
from collections.abc import Mapping
from typing import Any

from redis.crc import key_slot
from redis.exceptions import AskError, ClusterDownError, MovedError, NoScriptError, TryAgainError
from redis.exceptions import ConnectionError as RedisConnectionError

from toolfleet.errors import SetupError
from toolfleet.ledger.server import FAILURES, SCRIPT, SCRIPT_SHA, TIMEOUT_SECONDS, Address, ScriptCall, Server, cause_of
from toolfleet.settings import Settings

_ROUNDS = 3  # enough to be redirected, and then to find that the new node lacks the script
_ASK_SECONDS = 1


class Cluster:
    def __init__(self, settings: Settings, seed: Server, shards: list[str]) -> None:
        self._settings = settings
        self._slots = {shard: key_slot(shard.encode()) for shard in shards}
        self._nodes = {seed.address: seed}
        self._owners: dict[str, Server] = {}
        self._stale = False
        self.primaries: list[Server] = []

    async def open(self) -> None:
        (seed,) = self._nodes.values()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await self._read_map(seed)
        except FAILURES as error:
            raise await seed.refusal(error) from None
        if len(self._owners) < len(self._slots):
            raise SetupError(f"Redis Cluster at {seed.name} has slots that no node serves; assign them all")
        for primary in self.primaries:
            await primary.prepare()

    @property
    def owners(self) -> list[Server]:
        return list(dict.fromkeys(self._owners.values()))

    def owner(self, shard: str) -> Server:
        return self._owners[shard]

    async def run(self, calls: Mapping[str, ScriptCall], *, replicated: bool) -> dict[str, list[Any] | str]:
        """For each shard, its results or why there are none. A call is sent again only whole, so its order holds."""
        if self._stale:
            await self._refresh()
        outcomes: dict[str, Any] = {}
        waiting = list(calls)
        for _ in range(_ROUNDS):
            by_node: dict[Server, dict[str, ScriptCall]] = {}
            for shard in waiting:
                by_node.setdefault(self._owners[shard], {})[shard] = calls[shard]
            for answers in await asyncio.gather(*(self._send(*sent, replicated) for sent in by_node.items())):
                outcomes |= answers
            # A dropped connection is tried again, since one such failure does not mean that the node is down.
            again = (MovedError, NoScriptError, RedisConnectionError)
            if not (waiting := [shard for shard in waiting if isinstance(outcomes[shard], again)]):
                break
        return {shard: self._why(shard, got) if isinstance(got, Exception) else got for shard, got in outcomes.items()}

    async def _send(self, node: Server, calls: Mapping[str, ScriptCall], replicated: bool) -> dict[str, Any]:
        # While a slot migrates, its old node runs a script only if it has every declared key. The script also uses
        # keys that it cannot declare, and must not start if one may have left. So we declare a key that never
        # exists, and never follow ASK: neither node runs it until the whole slot has moved.
        commands = [
            ("EVALSHA", SCRIPT_SHA, len(keys) + 1, *keys, f"{shard}absent", *arguments)
            for shard, (keys, arguments) in calls.items()
        ]
        answers = dict(zip(calls, await node.write(commands, replicated=replicated), strict=True))
        for shard, answer in answers.items():
            if isinstance(answer, MovedError):
                self._owners[shard] = self._node((answer.host or node.address[0], answer.port))
        if any(isinstance(answer, NoScriptError) for answer in answers.values()):
            await node.pipeline([("SCRIPT", "LOAD", SCRIPT)])
        return answers

    def _why(self, shard: str, error: Exception) -> str:
        owner = self._owners[shard]
        if isinstance(error, AskError | TryAgainError):
            return f"slot {self._slots[shard]} is moving from {owner.name}"
        self._stale = True
        self._ask_last(owner)
        return f"{owner.name}: {'the cluster is down' if isinstance(error, ClusterDownError) else cause_of(error)}"

    async def _refresh(self) -> None:
        """A dead primary sends no MOVED, so ask the others who has taken its place."""
        for node in list(self._nodes.values())[:_ROUNDS]:
            try:
                async with asyncio.timeout(_ASK_SECONDS):
                    await self._read_map(node)
            except FAILURES:
                self._ask_last(node)
            else:
                self._stale = False
                return

    async def _read_map(self, asked: Server) -> None:
        primaries: dict[Server, None] = {}
        for first, last, *members in await asked.command("CLUSTER", "SLOTS"):
            # A node that does not know its own address leaves it out.
            primary, *_ = [self._node(((host or b"").decode() or asked.address[0], port)) for host, port, *_ in members]
            primaries[primary] = None
            self._owners |= {shard: primary for shard, slot in self._slots.items() if first <= slot <= last}
        self.primaries = list(primaries)

    def _node(self, address: Address) -> Server:
        if address not in self._nodes:
            self._nodes[address] = Server(self._settings, address)
        return self._nodes[address]

    def _ask_last(self, node: Server) -> None:
        self._nodes[node.address] = self._nodes.pop(node.address)

    async def close(self) -> None:
        for node in self._nodes.values():
            await node.close()
