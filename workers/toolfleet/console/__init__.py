"""The operators' web pages and the approvals API: a thin layer over `toolfleet.admin`."""

from toolfleet.console.app import console_app

__all__ = ["console_app"]
