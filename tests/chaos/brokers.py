"""The run's three brokers: who leads what, and a second way in, through proxies that can be cut."""

from contextlib import ExitStack, suppress

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from scripts.stack import KafkaCluster, Proxy, free_port
from scripts.stack.server import HOST

OFFSETS = "__consumer_offsets"
_CONFIG = {
    "min.insync.replicas": 2,
    # A broker that was killed is fenced, and may register again, only when its session has run out.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
    "leader.imbalance.check.interval.seconds": 2,  # so that a broker that is back soon leads again
    # Followers fetch in batches. A fetch for each write would take the processor from the workers.
    "replica.fetch.min.bytes": 1 << 20,
    "replica.fetch.wait.max.ms": 50,
}


class Brokers(KafkaCluster):
    """A client that starts from `proxied_bootstrap` is told the proxies' addresses, and so stays behind them."""

    def __init__(self, folder):
        super().__init__(folder, _CONFIG)
        self.proxies = []
        for node in self.nodes.values():
            self.proxies.append(proxy := Proxy(port := free_port()))
            node.config["listeners"] += f",PROXIED://{HOST}:{port}"
            node.config["advertised.listeners"] = f"PLAINTEXT://{node.bootstrap},PROXIED://{proxy.address}"
            node.config["listener.security.protocol.map"] += ",PROXIED:PLAINTEXT"
        self.proxied_bootstrap = ",".join(proxy.address for proxy in self.proxies)

    def __enter__(self):
        with ExitStack() as stack:
            for proxy in self.proxies:
                stack.enter_context(proxy)
            self.start()
            stack.callback(self.kill)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def partitions(self, *, without=None):
        """{(topic, number): its leader, replicas and isrs}, or None if Kafka does not say. `without` is not asked."""
        asked = ",".join(node.bootstrap for id, node in self.nodes.items() if id != without)
        with suppress(KafkaException):
            topics = AdminClient({"bootstrap.servers": asked, "log_level": 0}).list_topics(timeout=2).topics
            return {(name, n): each for name, topic in topics.items() for n, each in topic.partitions.items()}

    def whole(self):
        """As `partitions`, if each has three replicas in sync and its preferred leader."""
        found = self.partitions() or {}
        return all(len(each.isrs) == 3 and each.leader == each.replicas[0] for each in found.values()) and found
