"""Whatever lands on the calls topic, it gets a reply or a dead letter that names the cause, and the next is served."""

import json

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from tests.support.fleet import request

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def encoded(fields):
    return json.dumps(fields).encode()


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def assert_next_is_served(fleet):
    call = fleet.send("write", partition=0)
    assert fleet.reply(call)["ok"]
    fleet.wait_committed(call)


UNREADABLE = {
    "no value": (None, "empty"),
    "empty": (b"", "empty"),
    "not JSON": (b"hello", "JSON"),
    "cut short": (b'{"id": "1", "tenant": "acme", "tool": "wri', "JSON"),
    "binary": (bytes(range(255, -1, -1)), "UTF-8"),
    "UTF-16": ('{"id": "1", "tenant": "acme", "tool": "write"}'.encode("utf-16"), "UTF-8"),
    "a list": (b"[]", "must be a JSON object"),
    "no id": (b'{"tenant": "acme", "tool": "write"}', "/id: is required"),
    "null tenant": (b'{"id": "1", "tenant": null, "tool": "write"}', "/tenant: is required"),
    "empty id": (b'{"id": "", "tenant": "acme", "tool": "write"}', "/id: must not be empty"),
    "numeric id": (b'{"id": 1, "tenant": "acme", "tool": "write"}', "/id: must be text"),
    "long id": (encoded(request(id="x" * 257)), "/id: must be at most 256"),
    "half a surrogate pair": (b'{"id": "\\ud800", "tenant": "acme", "tool": "write"}', "JSON"),
    "very deep": (b"[" * 100_000, "levels"),
}


def test_unreadable_records_become_dead_letters_untouched(served):
    headers = [("trace", b"\xff\x00"), ("trace", None), ("toolfleet-reason", b"forged")]
    for case, (value, cause) in UNREADABLE.items():
        sent = served.send_raw(value, key=b"\xfekey", headers=headers, partition=0)
        letter = served.dead_letter(sent)
        assert (letter.key, letter.value, letter.headers[:3]) == (b"\xfekey", value, headers), case
        assert letter.header("toolfleet-reason") == "invalid_request", case
        assert cause in letter.header("toolfleet-detail"), case
        assert letter.header("toolfleet-time").endswith("Z")
    assert_next_is_served(served)


ANSWERABLE = {
    "version 2": ({"v": 2}, "/v: is not a known version"),
    "version true": ({"v": True}, "/v: is not a known version"),
    "no tool": ({"tool": None}, "/tool: is required"),
    "arguments a list": ({"arguments": [1]}, "/arguments: must be an object"),
    "allow_writes as text": ({"allow_writes": "true"}, "/allow_writes: must be true or false"),
    "numeric request_id": ({"request_id": 7}, "/request_id: must be text"),
    "deadline a number": ({"deadline": 2026}, "/deadline: must be an RFC 3339"),
    "deadline without offset": ({"deadline": "2099-01-01T00:00:00"}, "/deadline: must be an RFC 3339"),
    "too deep": ({"arguments": {"value": nested(70)}}, "levels"),
    "too large": ({"arguments": {"value": "x" * 900_000}}, "too large"),
    "NaN": ({"arguments": {"value": float("nan")}}, "JSON"),
    "reply_to elsewhere": ({"reply_to": "NS.calls"}, "/reply_to: must be"),
    "reply_to a lookalike": ({"reply_to": "NS.replies2"}, "/reply_to: must be"),
    "reply_to missing": ({"reply_to": "NS.replies.missing"}, "/reply_to: names a topic that does not exist"),
    "reply_to no topic's name": ({"reply_to": "NS.replies.a b/é"}, "/reply_to: "),
    "reply_partition too high": ({"reply_partition": 2}, "/reply_partition: must be less than 2"),
    "reply_partition huge": ({"reply_partition": 10**30}, "/reply_partition: must be less than 2"),
    "reply_partition negative": ({"reply_partition": -1}, "/reply_partition: must be at least 0"),
    "two faults": ({"v": 2, "reply_partition": 99}, "/v: is not a known version"),
}


@pytest.mark.parametrize("case", ANSWERABLE)
def test_a_wrong_envelope_is_answered_on_the_default_topic_and_dead_lettered(served, case):
    fields, cause = ANSWERABLE[case]
    if "reply_to" in fields:
        fields = {"reply_to": fields["reply_to"].replace("NS", served.namespace)}
    call, following = served.send_all([request() | fields, request()], partition=0)
    reply, letter = served.reply(call), served.dead_letter(call)
    assert (reply["error"], reply["retryable"], reply.topic) == ("invalid_request", False, served.topic("replies"))
    assert cause in reply["detail"] and cause in letter.header("toolfleet-detail")
    assert (letter.value, letter.header("toolfleet-id")) == (encoded(call.fields), call.id)
    assert served.reply(following)["ok"]
    assert not served.journal.starts(call.id)


def test_invalid_utf8_inside_the_arguments_is_answered(served):
    fields = request("write", {"value": "caf?"})
    served.send_raw(encoded(fields).replace(b"?", b"\xe9"))
    assert "UTF-8" in served.reply(fields)["detail"]
    assert not served.journal.starts(fields["id"])


@pytest.mark.parametrize(
    "write",
    [
        lambda fields: b"\xef\xbb\xbf" + encoded(fields),
        lambda fields: (json.dumps(fields, indent=4, ensure_ascii=False) + "\n").replace("\n", "\r\n").encode(),
        lambda fields: encoded(dict(reversed(fields.items()))),
        lambda fields: encoded(fields | {"new_field": {"a": 1}, "v": None, "deadline": None, "reply_to": None}),
    ],
    ids=["byte-order mark", "pretty-printed", "another key order", "unknown and null fields"],
)
def test_a_request_as_people_write_it_is_the_same_request(served, write):
    fields = request("write", {"value": "é\n"})
    served.send_raw(write(fields))
    first = served.reply(fields)
    assert first["content"]["value"] == "é\n"
    served.send_all([fields])
    assert served.replies(fields, 2)[1]["content"] == first["content"]


def test_a_request_at_the_size_limit_is_served_and_audited(served):
    fields = request("write", '{"value": ""}')
    fields["arguments"] = json.dumps({"value": "x" * (900_000 - len(encoded(fields)))})
    assert len(encoded(fields)) == 900_000
    served.send_all([fields])
    assert served.reply(fields)["ok"]
    assert served.audit(fields)[0]["truncated"]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_records_are_served(served, codec):
    calls = [request("write", {"value": "again " * 200}) for _ in range(5)]
    served.send_all(calls, producer=served.producer(compression_type=codec))
    assert all(served.reply(call)["content"]["value"] == "again " * 200 for call in calls)


def test_a_compressed_record_that_expands_far_past_the_limit_is_a_dead_letter(served):
    value = encoded(request("write", {"value": "x" * 30_000_000}))
    letter = served.dead_letter(served.send_raw(value, partition=0, producer=served.producer(compression_type="gzip")))
    assert "too large" in letter.header("toolfleet-detail")
    assert len(letter.value) == len(value)
    assert_next_is_served(served)


def test_only_committed_transactions_are_served(served):
    producer = served.producer(transactional_id=served.namespace, enable_idempotence=True)
    producer.init_transactions(45)
    calls = []
    for end in (producer.commit_transaction, producer.abort_transaction, producer.commit_transaction):
        producer.begin_transaction()
        calls += served.send_all([request()], partition=0, producer=producer)
        end(45)
    assert served.reply(calls[0])["ok"] and served.reply(calls[2])["ok"]
    assert_next_is_served(served)
    assert not served.journal.starts(calls[1].id)
    assert not served.history.replies_to(calls[1].name)


async def test_a_header_name_that_is_not_utf8_loses_no_record(served):
    class Latin1(str):
        def encode(self, *_):
            return super().encode("latin-1")

    calls = [request() for _ in range(3)]
    async with AIOKafkaProducer(bootstrap_servers=served.kafka) as producer:
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, 0, 0, -1, -1, -1, 16_384)
        for call, headers in zip(calls, [[], [(Latin1("café"), b"x")], []], strict=True):
            batch.append(timestamp=None, key=b"acme", value=encoded(call), headers=headers)
        assert b"caf\xe9" in batch._builder._buffer
        try:
            await (await producer.send_batch(batch, served.topic("calls"), partition=0))
        finally:
            calls += served.send_all([request() for _ in range(20)], partition=1)
    assert all(served.reply(call)["ok"] for call in calls)
    assert_next_is_served(served)


@pytest.mark.parametrize("key", [None, b"", b"\xff", b"another tenant"])
def test_the_key_of_a_record_does_not_name_the_tenant(served, key):
    reply = served.reply(served.send_all([request()], key=key)[0])
    assert (reply.key, reply["content"]["tenant"]) == (b"acme", "acme")


def test_a_reply_goes_where_java_would_put_its_tenant(served):
    calls = served.send_all([request("read", tenant=f"tenant-{n}") for n in range(20)])
    assert [served.reply(call).partition for call in calls] == [int(call.source.split("/")[1]) for call in calls]


def test_a_reply_topic_works_as_soon_as_it_is_created(served):
    assert served.reply(served.send(reply_to=served.topic("replies.new")))["error"] == "invalid_request"
    topic = served.create_topic("replies.new", partitions=3)
    for partition in range(3):
        reply = served.reply(served.send(reply_to=topic, reply_partition=partition))
        assert (reply["ok"], reply.topic, reply.partition) == (True, topic, partition)


def test_a_reply_that_its_topic_refuses_is_a_dead_letter_and_a_brief_reply(served):
    small = served.create_topic("replies.small", max_message_bytes=1000)
    call = served.send("write", {"size": 5000}, reply_to=small)
    assert served.dead_letter(call).header("toolfleet-reason") == "undeliverable"
    assert served.audit(call)[0]["status"] == "success"
    reply = served.reply(call)
    assert (reply["ok"], reply["truncated"]) == (True, True)
    assert f"max.message.bytes of {small}" in reply["content"]

    refusal = served.reply(served.send("write", {f"{'x' * 50}{n}": 1 for n in range(30)}, reply_to=small))
    assert refusal["error"] == "invalid_arguments"
    assert f"max.message.bytes of {small}" in refusal["detail"]


@pytest.mark.parametrize("fields", [{}, {"tool": "read"}, {"v": 2}], ids=str)
def test_traceparent_is_carried_to_the_reply_and_other_headers_are_not(served, fields):
    reply = served.reply(served.send(headers={"traceparent": TRACEPARENT, "authorization": "private"}, **fields))
    assert reply.header("traceparent").split("-")[:2] == TRACEPARENT.split("-")[:2]
    assert reply.header("authorization") is None


@pytest.mark.parametrize("value", [None, b"", b"\xff", b"x" * 100_000], ids=["null", "empty", "binary", "huge"])
def test_a_malformed_traceparent_does_no_harm(served, value):
    assert served.reply(served.send(headers=[("traceparent", value)]))["ok"]
