"""Real Apache Kafka, Redis and an S3 server on loopback, for development, tests and benchmarks."""

from scripts.stack.cluster import KafkaCluster
from scripts.stack.kafka import Kafka
from scripts.stack.programs import Unavailable
from scripts.stack.proxy import Proxy
from scripts.stack.redis import Redis
from scripts.stack.s3 import S3
from scripts.stack.sentinel import SentinelRedis
from scripts.stack.server import free_port
from scripts.stack.shared import Stack

__all__ = ["S3", "Kafka", "KafkaCluster", "Proxy", "Redis", "SentinelRedis", "Stack", "Unavailable", "free_port"]
