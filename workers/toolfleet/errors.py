"""Failures to start, worded for the person who has to fix them."""


class SetupError(Exception):
    """A server, a topic or the app is not as it must be. The message is one line: the cause, then the fix."""


class UsageError(SetupError):
    """A setting or an argument is wrong."""
