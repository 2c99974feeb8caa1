"""The worker: reads requests, runs them, and answers."""

from toolfleet.worker.worker import Worker

__all__ = ["Worker"]
