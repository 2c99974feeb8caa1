"""Makes completion tokens, and tells whether one is genuine."""

import hmac
import secrets
from hashlib import blake2b

from toolfleet.broker import Record
from toolfleet.ledger.steps import Waits
from toolfleet.worker.delivery import Delivery
from toolfleet_contracts.completion import CompletionToken
from toolfleet_contracts.identity import call_key, digest


class Signer:
    """Tokens are signed, not stored, so that a call which never asks for one does not pay for it."""

    def __init__(self) -> None:
        self._own = secrets.token_hex(32)  # for a fleet that has no key yet, and for a run without servers
        self._keys: list[str] = []

    async def share_keys(self, waits: Waits) -> None:
        """At each heartbeat, so that after a loss every worker has every key by the time that the repair ends."""
        self._keys = await waits.signing_keys(self._keys, self._own)

    def token(self, tenant: str, call: str, run: str) -> CompletionToken:
        key = self._keys[0] if self._keys else self._own
        return CompletionToken(tenant, call, run, _signature(key, tenant, call, run))

    def is_genuine(self, token: CompletionToken) -> bool:
        signatures = (_signature(key, token.tenant, token.call, token.run) for key in self._keys)
        return any(hmac.compare_digest(signature, token.signature) for signature in signatures)


class LazyToken:
    """`str()` of it is the token, which is signed only then. An isolated handler gets a pickled copy: plain text."""

    __slots__ = ("_record", "_request", "_run", "_sent_at", "_signer")

    def __init__(self, signer: Signer, delivery: Delivery, run: str) -> None:
        self._signer = signer
        # Not the delivery, which holds this through its attempt: a cycle would leave every call to the collector.
        self._request, self._record, self._sent_at = delivery.request, delivery.record, delivery.sent_at
        self._run = run

    def __str__(self) -> str:
        request, run = self._request, self._run or plain_run(self._record, self._sent_at)
        return str(self._signer.token(request.tenant, call_key(request.tenant, request.id), run))

    def __reduce__(self) -> tuple[object, ...]:
        return str, (str(self),)


def plain_run(record: Record, sent_at: int) -> str:
    """The run of a read that the ledger does not know of. `complete` in the Lua checks for the prefix."""
    return f"plain.{digest(f'{record.topic}/{record.partition}/{record.offset}/{sent_at}')[:16]}"


def _signature(key: str, tenant: str, call: str, run: str) -> str:
    return blake2b(f"{call} {run} {tenant}".encode(), key=key.encode(), digest_size=16).hexdigest()
