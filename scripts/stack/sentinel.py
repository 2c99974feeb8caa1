"""A Redis primary, its replica and three Sentinels."""

import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from scripts.stack.proxy import Proxy
from scripts.stack.redis import Redis
from scripts.stack.server import HOST, POLL_SECONDS, START_SECONDS

NAME = "Ledger"
_NEVER_MS = 3_600_000
_DOWN_AFTER_MS = 1000


class SentinelRedis:
    """`settings` are what a worker needs. `primary` and `replica` are servers, and change places at a failover.

    The Sentinels fail over only when a method here makes them, so a busy machine or a restart of the primary causes
    no failover. `config` goes to both servers, and `password` is the Sentinels' own.

        with SentinelRedis(folder) as redis:
            redis.lag()  # the replica gets nothing from here on
            redis.crash()  # or fail_over()
            redis.restore()
    """

    def __init__(self, folder: Path, config: Mapping[str, object] | None = None, *, password: str = "") -> None:
        config = {"repl-diskless-sync-delay": 0, "repl-timeout": 600, **(config or {})}
        self.primary, self.replica = Redis(folder / "a", config), Redis(folder / "b", config)
        self.sentinels = [Redis(folder / f"sentinel-{n}", arguments=("--sentinel",)) for n in (1, 2, 3)]
        self.settings = {
            "redis": f"redis://{NAME}/0",
            "redis_sentinels": ",".join(f"{HOST}:{sentinel.port}" for sentinel in self.sentinels),
        }
        for sentinel in self.sentinels:
            # Only the first can reach its quorum, so they all vote for it. A split vote would stall a failover.
            quorum = 2 if sentinel is self.sentinels[0] else 4
            sentinel.config |= {
                "appendonly": "no",
                "sentinel monitor": f"{NAME} {HOST} {self.primary.port} {quorum}",
                "sentinel down-after-milliseconds": f"{NAME} {_NEVER_MS}",
                # Also how long they leave alone a replica that follows another address, as one that lags does.
                "sentinel failover-timeout": f"{NAME} {_NEVER_MS}",
            }
            if password:
                sentinel.config["requirepass"] = self.settings["redis_sentinel_password"] = password
        self._link = ExitStack()

    def start(self) -> None:
        try:
            self.primary.start()
            self._follow(self.primary.port)
            for sentinel in self.sentinels:
                sentinel.start()
                sentinel.command("SENTINEL", "DEBUG", "info-period", 1000, "tilt-trigger", _NEVER_MS)
            self._wait_for_sentinels()
        except BaseException:
            self.kill()
            raise

    def lag(self) -> None:
        """The replica catches up, and then stays connected but gets nothing more, until a failover or `restore`."""
        link = self._link.enter_context(Proxy(self.primary.port))
        self._follow(link.port)
        link.hold()

    def behind(self) -> int:
        """How many bytes of the primary's writes the replica lacks. A failover would lose them."""
        has = _offset(self.replica)
        return _offset(self.primary) - has

    def fail_over(self) -> None:
        """A planned failover. The old primary takes writes until `restore`, or for about 8 seconds, and drops them."""
        self.sentinels[0].command("SENTINEL", "FAILOVER", NAME)
        self._wait_for_promotion()

    def crash(self) -> None:
        """Kills the primary, and returns once the Sentinels have noticed and promoted the replica."""
        self.primary.kill()
        self._set("down-after-milliseconds", _DOWN_AFTER_MS)
        self._wait_for_promotion()
        self._set("down-after-milliseconds", _NEVER_MS)

    def restore(self) -> None:
        """Starts whichever server is down, and returns once the replica is up to date and fit for a failover."""
        self._link.close()
        self.primary.start()
        self._follow(self.primary.port)
        self._wait_for_sentinels()

    def empty(self) -> None:
        """Both servers crash and come back with no data. `primary.command("FLUSHALL")` empties them in place."""
        for server in (self.replica, self.primary):
            server.kill()
            shutil.rmtree(server.folder / "appendonlydir", ignore_errors=True)
            (server.folder / "dump.rdb").unlink(missing_ok=True)
        self.restore()

    def kill(self) -> None:
        self._link.close()
        for server in (*self.sentinels, self.replica, self.primary):
            server.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _follow(self, port: int) -> None:
        self.replica.config["replicaof"] = f"{HOST} {port}"
        self.replica.start()
        self.replica.command("REPLICAOF", HOST, port)
        written = _offset(self.primary)

        def follows() -> bool:
            ours, theirs = self.primary.info("replication"), self.replica.info("replication")
            online = ours.get("slave0", {}).get("state") == "online" and theirs["master_link_status"] == "up"
            return online and theirs["master_replid"] == ours["master_replid"] and _offset(self.replica) >= written

        _until(follows, "the replica did not catch up")

    def _set(self, option: str, value: int) -> None:
        for sentinel in self.sentinels:
            sentinel.command("SENTINEL", "SET", NAME, option, value)

    def _wait_for_promotion(self) -> None:
        def promoted() -> bool:
            ports = {_fields(each.command("SENTINEL", "MASTER", NAME))["port"] for each in self.sentinels}
            return ports == {str(self.replica.port)}

        _until(promoted, "the Sentinels did not promote the replica")
        self._link.close()
        self.primary, self.replica = self.replica, self.primary
        del self.primary.config["replicaof"]
        self.replica.config["replicaof"] = f"{HOST} {self.primary.port}"

    def _wait_for_sentinels(self) -> None:
        def ready(sentinel: Redis) -> bool:
            primary = _fields(sentinel.command("SENTINEL", "MASTER", NAME))
            replicas = map(_fields, sentinel.command("SENTINEL", "REPLICAS", NAME))
            linked = [(each["flags"], each["master-link-status"]) for each in replicas] == [("slave", "ok")]
            return linked and (primary["flags"], primary["num-other-sentinels"]) == ("master", "2")

        _until(lambda: all(map(ready, self.sentinels)), "the Sentinels did not find the replica and each other")


def _offset(server: Redis) -> int:
    return int(server.info("replication")["master_repl_offset"])


def _fields(words: list[Any]) -> dict[str, str]:
    return dict(zip(words[::2], words[1::2], strict=True))


def _until(holds: Callable[[], bool], otherwise: str) -> None:
    from redis import RedisError

    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        with suppress(RedisError):  # A Sentinel hangs up on the clients of a server whose role it changes.
            if holds():
                return
        time.sleep(POLL_SECONDS)
    raise RuntimeError(otherwise)
