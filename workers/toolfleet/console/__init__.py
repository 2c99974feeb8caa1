"""The operators' web pages and the approvals API: a thin layer over `toolfleet.admin`."""

from toolfleet.console.app import allowed_hosts, console_app

__all__ = ["allowed_hosts", "console_app"]
