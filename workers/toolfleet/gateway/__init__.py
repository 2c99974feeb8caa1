"""The fleet over HTTP, for callers that have no Kafka client: a thin layer over `toolfleet.client`."""

from toolfleet.gateway.app import Gateway

__all__ = ["Gateway"]
