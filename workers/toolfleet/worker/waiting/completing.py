"""`toolfleet_complete`, the built-in tool that ends a call which waits for somebody outside."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from toolfleet.broker import Topics
from toolfleet.broker.writer import Writer
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.steps import Completed, Waits
from toolfleet.settings import Settings
from toolfleet.store import given_results, results
from toolfleet.store.errors import StoreError
from toolfleet.store.objects import Objects, Owner
from toolfleet.tools import ToolContext, ToolError
from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.define.signature import Handler
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.ending import Judged
from toolfleet.worker.storing.reading import as_tool_error
from toolfleet.worker.waiting.tokens import Signer
from toolfleet_contracts import AuditEntry, jsontext
from toolfleet_contracts.completion import COMPLETE_TOOL, Completion, CompletionToken
from toolfleet_contracts.stored import NOT_A_REF, Ref

_ENVELOPE_BYTES = 700
_REFUSALS = {
    "unknown_token": Outcome.refusal("not_permitted", "the completion token is not genuine, or its call is forgotten"),
    "used": Outcome.refusal("conflict", "the completion token is used: another came first, or the call has ended"),
}
_APPLIED = {"done": True, "failed": False}


@dataclass(frozen=True)
class Completing:
    waits: Waits
    signer: Signer
    writer: Writer
    objects: Objects
    settings: Settings
    due_in: Callable[[str, float], None]

    async def take(self, ctx: ToolContext) -> Judged | None:
        try:
            said = Completion.model_validate(ctx.context or {})
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            raise _invalid(f"the context is no completion: {problem['loc'][0]}: {problem['msg']}") from None
        if (token := CompletionToken.parse(said.token)) is None or token.tenant != ctx.tenant:
            return Judged(_REFUSALS["unknown_token"])
        if not self.waits.store.up.is_set():
            raise ToolError("the ledger does not answer", "transport")
        try:
            if split := await self._store(said, token):
                completion = {"id": ctx.id, "ok": True, "outcome": split.body().decode()}
            else:
                completion = {"id": ctx.id, **outcomes_of(said.result, said.error, said.applied, self.settings)}
            completed = await self.waits.complete(token, self.signer.is_genuine(token), completion)
        except given_results.UnfitResult as error:
            raise _invalid(str(error)) from None
        except LedgerError:
            raise ToolError("the ledger does not answer, or is being repaired", "transport") from None
        if completed.verdict != "taken":
            return Judged(_REFUSALS[completed.verdict])
        if completed.id:
            await self._audit(token, completed, split and split.fields["stored"])
            self.due_in(self.waits.store.key("call", token.call), 0)
        return None

    async def _store(self, said: Completion, token: CompletionToken) -> results.Split | None:
        """Puts a large result where the call's own user finds it. None leaves the result to `outcomes_of`."""
        settings, uploaded = self.settings, None
        if said.ref is not None:
            if (uploaded := Ref.parse(said.ref)) is None:
                raise _invalid(f"the completion's ref {NOT_A_REF}")
            given_results.check_size(uploaded.size, settings)
        elif not (settings.store and said.error is None and self.signer.is_genuine(token)):
            return None
        size = uploaded.size if uploaded else len(jsontext.dumps(said.result))
        max_bytes = _max_body_bytes(settings) - 100
        if size <= (limit := results.threshold(settings, max_bytes)) and not uploaded:
            return None
        try:
            if (user := await self.waits.owner(token.call)) is None:  # a read that has yet to begin its wait
                raise StoreError("the ledger does not know the call yet", "unavailable")
            result = said.result
            if uploaded:
                text = await self.objects.read(Owner.of_completion(token.tenant, said.token), uploaded)
                result = await given_results.parse(text)
            return await given_results.put(self.objects, Owner(token.tenant, user), result, limit)
        except StoreError as error:
            if size <= max_bytes and not uploaded:
                return None
            raise as_tool_error(error) from None

    async def _audit(self, token: CompletionToken, completed: Completed, stored: object) -> None:
        """A late completion leads to no outcome entry, so without this one a repair would undo it."""
        names = {"tenant": token.tenant, "id": completed.id, "request_id": completed.id, "tool": completed.tool}
        entry = AuditEntry.model_validate(
            {"phase": "proposed", "time": datetime.now(UTC), "authorization": "automatic", "status": "not_run"}
            | {"action": "complete", "run": token.run, "applied": _APPLIED.get(completed.state), **names}
            | {"stored": stored}
        )
        topic, key = Topics(self.settings.namespace).audit, token.tenant.encode()
        sent = self.writer.send(topic, self.writer.partition_for(topic, key), key, entry.model_dump_json().encode())
        await asyncio.shield(sent)


def outcomes_of(result: Any, error: str | None, applied: bool | None, settings: Settings) -> dict[str, Any]:
    """What the call's reply would hold. A failure has two forms, and the ledger picks one. Raises ToolError."""
    if error is not None:
        if result is not None:
            raise _invalid("a completion has a result or an error, not both")
        in_doubt = Outcome.unknown(f"it is not known whether the call took effect: {error}", retryable=False)
        failed = Outcome.failure("other", error).body.decode()
        return {"outcome": failed, "harmless": applied is False, "in_doubt": in_doubt.body.decode()}
    body = jsontext.dumps({"ok": True, "content": result, "trust": "untrusted"})
    if len(body) > (max_bytes := _max_body_bytes(settings)):
        raise _invalid(f"the result is too large: it has {len(body)} bytes, and a reply has room for {max_bytes}")
    try:
        jsontext.loads(body)  # as the worker that sends it will
    except jsontext.JsonError as problem:
        raise _invalid(f"the reply with this result {problem}") from None
    return {"ok": True, "outcome": body.decode()}


def _max_body_bytes(settings: Settings) -> int:
    return settings.max_reply_bytes - _ENVELOPE_BYTES


def _invalid(cause: str) -> ToolError:
    return ToolError(cause, "invalid_arguments")


async def _complete(ctx: ToolContext, completing: Completing) -> Judged | None:
    return await completing.take(ctx)


COMPLETE = Tool(
    name=COMPLETE_TOOL,
    description="End a call that waits for a completion.",
    effect="read",  # the token is the permission, and sending it twice does no harm
    timeout=60,  # it may have a result to store
    handler=Handler(_complete, is_async=True),
    validator=Validator({"type": "object", "properties": {}, "additionalProperties": False}),
)
