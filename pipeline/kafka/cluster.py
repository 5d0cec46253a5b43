"""One process's long-lived connection to Kafka, for questions about topics, offsets and groups."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore

from ..settings import Settings
from .clients import TIMEOUT, Place, client_settings, new_consumer
from .consumer_pool import ConsumerPool
from .errors import ForbiddenError, RefusedError, UndecidedError, UnreachableError, code_of, is_forbidden
from .oauth import token_source
from .security import tls_context

_ATTEMPTS = 0.5, 1.5, 3.0  # seconds; the first is short, so that a refusal is seen soon
_REQUEST_SECONDS = TIMEOUT / 2
_REPEATS_AT_A_START = 4
# A consumer that fetches nothing keeps the leaders that it first knew.
_LEADER_HAS_MOVED = {
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError._TRANSPORT,
}
# A new topic, leader or coordinator takes a moment to be known to every broker.
_NOT_YET_KNOWN = {
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
}


class Cluster:
    """An admin client, and consumers that fetch nothing, which any thread may use. Use it in a `with` block.

    Making one is the first contact, and raises an error that says why if no broker accepts it.
    """

    def __init__(self, settings: Settings, group: str | None = None) -> None:
        self.settings, self.group = settings, group or settings.app
        self.admin, self.brokers = _connect(settings)
        self._pools = {  # by whether their consumers read only what is committed
            committed: ConsumerPool(partial(new_consumer, settings, group_id=self.group, isolation_level=isolation))
            for committed, isolation in ((True, "read_committed"), (False, "read_uncommitted"))
        }
        self._configs: dict[str, dict[str, str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()
        self.admin.__exit__(None, None, None)

    def partition_count(self, topic: str) -> int:
        """0 if there is no such topic."""
        self.admin.poll(0)
        found = self.admin.list_topics(topic, TIMEOUT).topics[topic]
        if found.error and found.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise ForbiddenError(f"describe the topic {topic}")
        return len(found.partitions)

    def topic_config(self, topic: str, fresh: bool = False) -> dict[str, str]:
        """The configuration of a topic that exists, as of the first call for it unless `fresh`."""

        def describe() -> dict[str, str]:
            self.admin.poll(0)
            resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
            entries = self.admin.describe_configs([resource], request_timeout=TIMEOUT)[resource].result()
            return {name: entry.value for name, entry in entries.items() if entry.value is not None}

        if fresh or topic not in self._configs:
            try:
                self._configs[topic] = _once_known(describe)
            except KafkaException as error:
                if is_forbidden(error):
                    raise ForbiddenError(f"describe the configs of {topic}") from error
                raise
        return self._configs[topic]

    def ends(self, places: Iterable[Place], committed: bool = True) -> list[int]:
        """The offset after the last record that a reader can get: one of committed records, or of all."""
        return self.offsets_at(places, OFFSET_END, committed)

    def bounds(self, places: list[Place]) -> list[range]:
        """The offsets that a reader of committed records can get."""
        return list(map(range, self.offsets_at(places, OFFSET_BEGINNING), self.ends(places), strict=True))

    def offsets_at(self, places: Iterable[Place], timestamp: int, committed: bool = True) -> list[int]:
        wanted = [TopicPartition(*place, timestamp) for place in places]
        found = self._ask(committed, lambda consumer: _as_asked(wanted, consumer.offsets_for_times))
        return [answer.offset for answer in found]

    def last_offsets(self, places: Iterable[Place]) -> list[TopicPartition]:
        """The group's offsets, whether or not an open transaction is about to move them."""
        # Not through the admin client, whose request crashes librdkafka 2.16 if the coordinator has moved.
        wanted = [TopicPartition(*place) for place in places]
        return self._ask(False, lambda consumer: _as_asked(wanted, consumer.committed))

    def decided_offsets(self, places: list[Place]) -> list[TopicPartition]:
        """The group's offsets, once no transaction can move them. Raises `UndecidedError` if one stays open."""
        wanted, last_decided = [TopicPartition(*place) for place in places], []
        # librdkafka reports an undecided offset as a timeout, so the broker must be seen to answer before and after.
        for _ in range(2):
            try:
                return self._ask(True, lambda consumer: _as_asked(wanted, consumer.committed))
            except KafkaException as error:
                if code_of(error) not in (KafkaError._TIMED_OUT, KafkaError.UNSTABLE_OFFSET_COMMIT):
                    raise
            last_decided = self.last_offsets(places)
        raise UndecidedError(self.group, last_decided)

    def group_metadata(self) -> Any:
        """What a transaction needs to commit the group's offsets."""
        return self._ask(True, lambda consumer: consumer.consumer_group_metadata())

    def _ask[Answer](self, committed: bool, request: Callable[[Consumer], Answer]) -> Answer:
        try:
            return self._ask_once(committed, request)
        except KafkaException as error:
            if code_of(error) not in _LEADER_HAS_MOVED:
                raise
        return self._ask_once(committed, request)

    def _ask_once[Answer](self, committed: bool, request: Callable[[Consumer], Answer]) -> Answer:
        with self._pools[committed].borrow() as consumer:
            consumer.poll(0)  # renews its token, and drops notices that would pile up
            return _once_known(lambda: request(consumer))


def _as_asked(wanted: list[TopicPartition], request: Callable[..., list[TopicPartition]]) -> list[TopicPartition]:
    """A request's answers, in the order of the question."""
    answers = {(answer.topic, answer.partition): answer for answer in request(wanted, _REQUEST_SECONDS)}
    for answer in answers.values():
        if answer.error:
            raise KafkaException(answer.error)
    return [answers[asked.topic, asked.partition] for asked in wanted]


def despite_a_silent_broker[Answer](step: Callable[[], Answer]) -> Answer:
    """Repeat a step of a start whose request has gone to a broker that is down, until the cluster has left that out."""
    for _ in range(_REPEATS_AT_A_START):
        try:
            return step()
        except KafkaException as error:
            if code_of(error) not in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
                raise
        time.sleep(1)
    return step()


def _once_known[Answer](request: Callable[[], Answer]) -> Answer:
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            return request()
        except KafkaException as error:
            if code_of(error) not in _NOT_YET_KNOWN or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def _connect(settings: Settings) -> tuple[AdminClient, int]:
    """A client that has had an answer, and the number of brokers."""
    # These two only for their errors, which name the setting.
    tls_context(settings)
    if settings.uses_oauth:
        token_source(settings).current()
    refusals: dict[int, str] = {}  # calls only time out; the cause comes to the callback

    def note(error: KafkaError) -> None:
        refusals[error.code()] = error.str()

    properties: dict[str, Any] = client_settings(settings) | {"error_cb": note}
    admin = AdminClient(properties)
    try:
        for timeout in _ATTEMPTS:
            with suppress(KafkaException):
                return admin, len(admin.list_topics(settings.topic("examples"), timeout).brokers)
            admin.poll(0)
            if cause := refusals.get(KafkaError._AUTHENTICATION):
                raise RefusedError(f"Kafka refused the login of {settings.sasl_username or 'the OAuth token'}: {cause}")
            if cause := refusals.get(KafkaError._SSL):
                raise RefusedError(f"TLS with Kafka failed; check the tls_ settings: {cause}")
        # A broker just hangs up on a client that lacks one of these.
        raise UnreachableError(
            f"no Kafka broker answers at {settings.bootstrap}; check the address and whether it wants TLS, a client "
            "certificate or SASL, or start a local one with `driftwell broker`"
        )
    except BaseException:
        admin.__exit__(None, None, None)
        raise
