"""Real Apache Kafka and real Redis on loopback, for development, tests and benchmarks."""

from scripts.stack.cluster import KafkaCluster
from scripts.stack.kafka import Kafka
from scripts.stack.programs import Unavailable
from scripts.stack.redis import Redis
from scripts.stack.server import free_port
from scripts.stack.shared import Stack

__all__ = ["Kafka", "KafkaCluster", "Redis", "Stack", "Unavailable", "free_port"]
