"""Reads from a handler's exception whether its backend is down or has asked for a wait. No I/O."""

import socket
from numbers import Real

LONGEST_RETRY_AFTER = 86_400
_NETWORK_ERRORS = (ConnectionError, TimeoutError, socket.gaierror)
_CAUSES_FOLLOWED = 20


def wait_of(retry_after: object) -> float | str | None:
    """A ToolError's `retry_after` in seconds, or what is wrong with it.

    It accepts its own result, since a subprocess calls it first and the worker calls it again.
    """
    if retry_after is None or isinstance(retry_after, Unusable):
        return retry_after
    if isinstance(retry_after, bool) or not isinstance(retry_after, Real) or retry_after != retry_after:
        what = "nan" if isinstance(retry_after, float) else f"a {type(retry_after).__name__}"
        return Unusable(f"retry_after is {what}, not a number of seconds")
    if retry_after < 0:
        return Unusable("retry_after is negative")
    if not retry_after <= LONGEST_RETRY_AFTER:
        return Unusable(f"retry_after is over the limit of one day ({LONGEST_RETRY_AFTER} seconds)")
    return float(retry_after)


class Unusable(str):
    """Says why a `retry_after` cannot be used."""

    __slots__ = ()


def is_network_failure(error: BaseException) -> bool:
    """HTTP and database libraries have errors of their own, with the socket's among the causes."""
    chain = [error]
    for cause in chain:
        if isinstance(cause, _NETWORK_ERRORS):
            return True
        if len(chain) < _CAUSES_FOLLOWED:
            chain += filter(None, [cause.__cause__ or cause.__context__])
            chain += cause.exceptions[:1] if isinstance(cause, BaseExceptionGroup) else ()
    return False
