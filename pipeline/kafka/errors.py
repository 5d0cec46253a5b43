"""Kafka's errors, sorted once into those that trying again can mend and those that it cannot."""

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from ...models.errors import DriftwellError

_FORBIDDEN = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}
_PERMANENT = _FORBIDDEN | {
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
    KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT,
}


class UnreachableError(DriftwellError):
    """No broker answers."""


class RefusedError(DriftwellError):
    """A broker is there, but one side does not accept the other's credentials."""


class ForbiddenError(DriftwellError):
    """The broker's ACLs do not allow an action."""

    def __init__(self, action: str) -> None:
        super().__init__(f"the broker's ACLs do not let this user {action}")


class UndecidedError(KafkaException):
    """A group's offset belongs to a transaction that is still open. It carries the offsets from before that."""

    def __init__(self, group: str, last_decided: list[TopicPartition]) -> None:
        reason = f"an offset of the group {group} belongs to a transaction that is not over"
        super().__init__(KafkaError(KafkaError.UNSTABLE_OFFSET_COMMIT, reason))
        self.last_decided = last_decided


def failure(code: int, reason: str) -> KafkaException:
    return KafkaException(KafkaError(code, reason))


def code_of(error: KafkaException) -> int:
    return error.args[0].code()


def reason_of(error: KafkaException) -> str:
    return error.args[0].str()


def is_forbidden(error: KafkaException) -> bool:
    return code_of(error) in _FORBIDDEN


def raise_if_permanent(error: KafkaException, work: str) -> None:
    """Raise the error for the user if trying `work` again cannot help. After any other, reopen the sink."""
    if code_of(error) in _PERMANENT:
        raise DriftwellError(f"the broker refused {work}: {reason_of(error)}") from error
