"""Finds the records of requests that were waiting in the ledger, so that they can wait again."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from toolfleet.broker import Record, Topics
from toolfleet.broker.tail import Tail
from toolfleet.ledger.calls import member_of
from toolfleet.ledger.repairs import Waiting
from toolfleet.settings import Settings
from toolfleet.tools.arguments.reading import fingerprint_of, read_arguments
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.waiting.records import store_record
from toolfleet_contracts import Request, jsontext
from toolfleet_contracts.decode import InvalidRequest, decode_accepted

_LOST = Outcome.refusal("expired", "this request waited for approval, and was lost; it has not run", retryable=True)
_LOST_READ = Outcome.failure("transport", "this request waited between steps, and was lost")
_REQUEST_FIELDS = ("id", "tenant", "tool", "request_id", "session_id", "user_id", "arguments")
_REPLY_FIELDS = ("reply_to", "reply_partition", "call_id")

Entry = dict[str, Any]


async def find_waiting(
    entries: list[Entry], settings: Settings, whole_since: int, now: int
) -> AsyncIterator[list[Waiting]]:
    """Each entry's request or, where its record is gone, a stand-in that gets a final reply."""
    topics = Topics(settings.namespace, settings.tenant_topics)
    sought: dict[str, dict[tuple[int, int], Entry]] = defaultdict(dict)
    for entry in entries:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            topic, partition, offset = entry["waiting"]["source"].split("/")
            if topic in topics.for_workers:
                sought[topic][int(partition), int(offset)] = entry
    found = set()
    # The trail shows that these have not run, however long they have waited, so they must not look too old to run.
    young = now - int(settings.retention_seconds * 500)
    for topic, places in sought.items():
        async with Tail(settings, topic, "beginning") as tail:
            async for records in tail.at(places):
                batch = []
                for record in records:
                    entry = places[record.partition, record.offset]
                    if (request := _request(record)) and _is_request_of(entry, request):
                        found.add(id(entry))
                        sent_at = max(record.timestamp, young if entry["sent_at"] >= whole_since else 0)
                        batch.append(_waiting(request, record, sent_at, settings.max_depth, None))
                yield batch
    stand_ins = ((entry, _stand_in(entry, topics)) for entry in entries if id(entry) not in found)
    yield [
        _waiting(request, one, one.timestamp, settings.max_depth, (_LOST_READ if entry.get("step") else _LOST).body)
        for entry, one in stand_ins
        if (request := _request(one))
    ]


def _request(record: Record) -> Request | None:
    try:
        return decode_accepted(record.value)
    except InvalidRequest:
        return None


def _is_request_of(entry: Entry, request: Request) -> bool:
    """The topic may have been created anew since."""
    names = request.tenant, request.id, request.request_id or request.id
    return names == (entry["tenant"], entry["id"], entry["request_id"])


def _waiting(request: Request, record: Record, sent_at: int, max_depth: int, lost: bytes | None) -> Waiting:
    fingerprint = fingerprint_of(request, read_arguments(request.arguments, max_depth))
    member = member_of(fingerprint, request.request_id or request.id)
    return Waiting(request.tenant, request.id, member, store_record(record, sent_at), lost)


def _stand_in(entry: Entry, topics: Topics) -> Record:
    """Its arguments may be redacted, so it must never run: it allows no writes, and its deadline has passed."""
    where = entry["waiting"] if isinstance(entry.get("waiting"), dict) else {}
    fields = {name: entry.get(name) for name in _REQUEST_FIELDS} | {name: where.get(name) for name in _REPLY_FIELDS}
    value = None
    with suppress(ValueError):  # nested deeper than any request
        value = jsontext.dumps(fields | {"deadline": "1970-01-01T00:00:00Z"})
    return Record(topics.lane_of(entry["tenant"]).calls, 0, -1, entry["sent_at"], entry["tenant"].encode(), value, ())
