"""One Apache Kafka node in KRaft mode, both broker and controller."""

import socket
import struct
import subprocess
import uuid
from collections.abc import Mapping
from pathlib import Path

from scripts.stack import programs
from scripts.stack.server import HOST, Server, free_port

ONE_NODE = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.coordinator.append.linger.ms": 0,
    "log.cleaner.dedupe.buffer.size": 4 << 20,  # The default takes 128 MiB of the heap.
    "log.index.size.max.bytes": 256 << 10,  # Tests leave thousands of partitions, each with two mapped indexes.
}
QUICK_START = ["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
FULL_SPEED = ["-Xms1g", "-Xmx1g"]


def new_cluster_id() -> str:
    return uuid.uuid4().hex[:21] + "A"  # 16 bytes in base64, with no leading dash to pass for a flag.


class Kafka(Server):
    """`config` adds to or replaces broker properties, and is read again at each start.

    `port` must stay a plaintext listener, since readiness is checked there; add others beside it.
    `full_speed` keeps the JVM's optimizing compiler, which starts slower and serves faster.
    """

    def __init__(
        self,
        folder: Path,
        config: Mapping[str, object] | None = None,
        *,
        port: int | None = None,
        full_speed: bool = False,
    ) -> None:
        super().__init__(folder, port)
        self.bootstrap = f"{HOST}:{self.port}"
        self.jvm_flags = FULL_SPEED if full_speed else QUICK_START
        self.controller = f"{HOST}:{free_port()}"
        self.cluster_id = new_cluster_id()
        self.config: dict[str, object] = {
            **ONE_NODE,
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://{self.controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "controller.quorum.voters": f"1@{self.controller}",
            "log.dirs": "data",
            **(config or {}),
        }

    def _prepare(self) -> list[str]:
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in self.config.items()))
        java = [
            str(programs.java()),
            *self.jvm_flags,
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.showDateTime=true",
            *("-cp", f"{programs.kafka_jars()}/*"),
        ]
        if not (self.folder / "data" / "meta.properties").exists():
            command = [*java, "kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", str(properties)]
            result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
            if result.returncode:
                raise RuntimeError(f"Kafka could not format {self.folder}:\n{result.stdout}{result.stderr}")
        return [*java, "kafka.Kafka", str(properties)]

    def _answers(self) -> bool:
        return self.live_brokers() > 0  # The port opens before the broker can serve.

    def live_brokers(self) -> int:
        """How many brokers this one lists, which leaves out those that are fenced. May raise OSError."""
        request = struct.pack(">hhihi?", 3, 4, 0, -1, 0, False)  # Metadata v4, no client id, no topics.
        reply = struct.Struct(">iiii")  # Size, correlation id, throttle time, number of brokers.
        with socket.create_connection((HOST, self.port), timeout=2) as connection:
            connection.sendall(struct.pack(">i", len(request)) + request)
            with connection.makefile("rb") as stream:
                head = stream.read(reply.size)
        return reply.unpack(head)[3] if len(head) == reply.size else 0
