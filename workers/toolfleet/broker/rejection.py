"""Which of Kafka's answers to a write are final."""

from dataclasses import dataclass

from aiokafka import errors

from toolfleet.settings import named


@dataclass(frozen=True, slots=True)
class Rejection:
    """Why sending the same record again is no use until somebody changes the topic."""

    cause: str
    too_large: bool = False


_TOO_LARGE = 10, 18
_UNSUPPORTED_COMPRESSION = 76

# The codes that Kafka's Java client retries and a write can get, and two more. aiokafka's own flags are wrong for
# several, and it knows few codes past 72.
_WORTH_RETRYING = {
    -1,  # UNKNOWN_SERVER_ERROR: final in Java, but it says nothing against the record
    2,  # CORRUPT_MESSAGE
    7,  # REQUEST_TIMED_OUT
    19,  # NOT_ENOUGH_REPLICAS
    20,  # NOT_ENOUGH_REPLICAS_AFTER_APPEND
    44,  # POLICY_VIOLATION: final in Java, but it is how Event Hubs throttles
    89,  # THROTTLING_QUOTA_EXCEEDED
}
_LEADER_IN_DOUBT = {
    3,  # UNKNOWN_TOPIC_OR_PARTITION
    5,  # LEADER_NOT_AVAILABLE
    6,  # NOT_LEADER_OR_FOLLOWER
    9,  # REPLICA_NOT_AVAILABLE
    13,  # NETWORK_EXCEPTION
    41,  # NOT_CONTROLLER
    56,  # KAFKA_STORAGE_ERROR
    72,  # LISTENER_NOT_FOUND
    74,  # FENCED_LEADER_EPOCH
    75,  # UNKNOWN_LEADER_EPOCH
    100,  # UNKNOWN_TOPIC_ID
    103,  # INCONSISTENT_TOPIC_ID
}
_NAMES = {76: "UnsupportedCompressionTypeError", 87: "InvalidRecordError"}


def error_name(code: int) -> str:
    known = errors.for_code(code)
    return str(known.__name__) if known.errno == code else _NAMES.get(code, f"error {code}")


def doubts_leader(code: int) -> bool:
    return code in _LEADER_IN_DOUBT


def rejection_for(topic: str, code: int) -> Rejection | None:
    """What an error code means for a batch. None if the batch should be sent again."""
    if code in _WORTH_RETRYING or code in _LEADER_IN_DOUBT:
        return None
    if code in _TOO_LARGE:
        return Rejection(f"the record is larger than the max.message.bytes of {topic}", too_large=True)
    fix = f"; choose another with {named('kafka_compression')}" if code == _UNSUPPORTED_COMPRESSION else ""
    return Rejection(f"{topic} refused the record: {error_name(code)}{fix}")
