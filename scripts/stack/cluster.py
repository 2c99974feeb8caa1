"""Three Apache Kafka nodes that replicate to each other."""

import contextlib
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from scripts.stack import programs
from scripts.stack.kafka import Kafka, new_cluster_id
from scripts.stack.server import POLL_SECONDS, START_SECONDS

REPLICATED = {
    "default.replication.factor": 3,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
}
HEAP = "-Xmx400m"


class KafkaCluster:
    """`nodes` maps each broker's id to a server with its own `start`, `stop`, `kill`, `freeze` and `thaw`.

    Each is a controller too, so two must be up. `config` adds to or replaces the properties of all.
    """

    def __init__(self, folder: Path, config: Mapping[str, object] | None = None) -> None:
        self.nodes = {id: Kafka(folder / str(id), {**REPLICATED, **(config or {})}) for id in (1, 2, 3)}
        self.bootstrap = ",".join(node.bootstrap for node in self.nodes.values())
        voters = ",".join(f"{id}@{node.controller}" for id, node in self.nodes.items())
        cluster_id = new_cluster_id()
        for id, node in self.nodes.items():
            node.config |= {"node.id": id, "controller.quorum.voters": voters}
            node.cluster_id = cluster_id
            node.jvm_flags = [*node.jvm_flags, HEAP]  # The last one counts.

    def start(self) -> None:
        """Starts or thaws every node, and returns once each lists all three."""
        # Found first, or three threads would install them at once.
        programs.java()
        programs.kafka_jars()
        for node in self.nodes.values():
            node.thaw()
        with ThreadPoolExecutor(len(self.nodes)) as threads:  # Together, since none is ready alone.
            try:
                list(threads.map(Kafka.start, self.nodes.values()))
                self.wait_for(*self.nodes)
            except BaseException:
                threads.shutdown()
                self.kill()
                raise

    def wait_for(self, *ids: int) -> None:
        """Returns once these nodes list as many brokers as they are: the others are fenced, and they are not."""
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if all(self.nodes[id].live_brokers() == len(ids) for id in ids):
                    return
            time.sleep(POLL_SECONDS)
        raise RuntimeError(f"the live brokers did not become {ids}")

    def kill(self) -> None:
        for node in self.nodes.values():
            node.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
