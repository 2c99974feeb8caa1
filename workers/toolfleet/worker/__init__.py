"""The worker: reads requests, runs them, and answers."""

from toolfleet.worker.lifecycle import Worker

__all__ = ["Worker"]
