"""The transactional sink: records and a group's offsets, published together or not at all.

The worker, `forward`, `repair` and `models` all write through it. After any failure it is of no more use. Whether the
last commit happened is then unknown, and opening another sink is how to find out.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from .clients import TIMEOUT, Header, Place, producer_settings
from .cluster import Cluster
from .errors import UndecidedError, code_of, failure
from .hanging import Positions, end_hanging_transaction
from .markers import TRANSACTION_SECONDS

BY_KEY = -1  # in place of a partition
MAX_RECORD_BYTES = 1_000_000
_OUTAGE = {KafkaError._ALL_BROKERS_DOWN, KafkaError._TRANSPORT}  # closing idle connections can give the first alone
Record = tuple[bytes | None, bytes | None, list[Header] | None]  # a key, a value and headers


class OutputBatch(NamedTuple):
    """Records for one topic."""

    topic: str
    partition: int
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Mapping[int, list[Header]] = {}  # by row
    timestamps: Sequence[int] | None = None  # by default the time of writing, from which retention then counts
    shrink: Callable[[Record], Record] | None = None  # gives a smaller record for one that is too large


class TransactionalSink:
    """One transactional id's producer. Every call blocks, and only one may run at a time.

    `outputs` are the partitions that it writes, and `inputs` those whose offsets it commits.
    """

    def __init__(
        self, cluster: Cluster, name: str, outputs: list[Place], inputs: list[Place], max_bytes: int = MAX_RECORD_BYTES
    ) -> None:
        self._cluster, self.name, self.outputs, self._inputs = cluster, name, outputs, inputs
        self._max_bytes = max_bytes
        self._producer: Any = None
        self._errors = set[int]()
        self._has_published = False  # in the last transaction
        self._offsets_thread = ThreadPoolExecutor(1, "offsets")

    def open(self, positions: Callable[[list[TopicPartition]], Positions]) -> list[TopicPartition]:
        """Fence every earlier producer with this name, and return the offsets that the last of them committed.

        `positions` tells from the offsets which records they cover, in case Kafka has left a transaction open.
        """
        try:
            offsets, decided = self._fence(), True
        except UndecidedError as error:
            offsets, decided = error.last_decided, False
        if end_hanging_transaction(self._cluster, self.name, self.outputs, positions(offsets), decided):
            return self._fence()
        return offsets

    def commit(self, batches: Iterable[OutputBatch], offsets: list[TopicPartition]) -> None:
        batches = [batch for batch in batches if batch.values]
        if self._has_published and not batches:
            # As a delivery would, this waits for the last transaction's end, and fails in an outage.
            self._cluster.decided_offsets(self._inputs)
        self._has_published = bool(batches)
        self.poll()
        self._producer.begin_transaction()
        for batch in batches:
            self._produce(batch)
        # The offsets go last, so a transaction that has offsets is whole, and safe to commit after a lost marker.
        self._deliver()
        self._send_offsets(offsets)
        self._errors.clear()  # only now, since an outage's two errors come one by one and are not repeated
        self._producer.commit_transaction(TRANSACTION_SECONDS)

    def poll(self) -> None:
        """Renew the producer's token, and fail if there has been an outage.

        The broker may have come back without some markers of the last commit, and the producer's next transaction
        would then decide that one too, even by an abort.
        """
        self._producer.poll(0)
        if self._errors >= _OUTAGE:
            raise failure(KafkaError._ALL_BROKERS_DOWN, "the connection to Kafka was lost")

    def close(self) -> None:
        self._drop_producer()
        self._offsets_thread.shutdown(wait=False)

    def _fence(self) -> list[TopicPartition]:
        self._drop_producer()
        errors = self._errors  # not `self`, which would be in a cycle with its producer
        self._producer = Producer(
            producer_settings(self._cluster.settings)
            | {
                "transactional.id": self.name,
                "transaction.timeout.ms": int(1000 * TRANSACTION_SECONDS),
                "partitioner": "murmur2_random",  # as Java's clients do
                "compression.type": self._cluster.settings.compression,
                "message.max.bytes": self._max_bytes,
                "batch.size": self._max_bytes,
                "linger.ms": 20,  # `_deliver` does not wait for this
                "error_cb": lambda error: errors.add(error.code()),
            }
        )
        for topic in dict(self.outputs):
            self._producer.list_topics(topic, TIMEOUT)
        self._producer.init_transactions(TRANSACTION_SECONDS)
        self._producer.poll(0)
        errors.clear()
        self._group = self._cluster.group_metadata()
        return self._cluster.decided_offsets(self._inputs)

    def _drop_producer(self) -> None:
        """Destroy it with nothing under way. Its own `close` would abort, and that may decide an earlier commit."""
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.purge()
            with suppress(KafkaException):  # a fatal error that has been reported already
                producer.poll(0)

    def _produce(self, batch: OutputBatch) -> None:
        produce, topic, partition = self._producer.produce, batch.topic, batch.partition
        all_headers = map(batch.headers.get, range(len(batch.values))) if batch.headers else repeat(None)
        timestamps = batch.timestamps or repeat(round(1000 * time.time()))
        for value, key, timestamp, headers in zip(batch.values, batch.keys, timestamps, all_headers, strict=False):
            while True:
                try:
                    produce(topic, value, key, partition, None, None, timestamp, headers)
                    break
                except KafkaException as error:
                    if not batch.shrink or code_of(error) != KafkaError.MSG_SIZE_TOO_LARGE:
                        raise
                    key, value, headers = batch.shrink((key, value, headers))

    def _deliver(self) -> None:
        deadline = time.monotonic() + TRANSACTION_SECONDS
        while self._producer.flush(0.1):
            self.poll()
            if time.monotonic() > deadline:
                raise failure(KafkaError._TIMED_OUT, "a partition of the output takes no records")

    def _send_offsets(self, offsets: list[TopicPartition]) -> None:
        """On a thread, because after a broker's restart this call can ignore its timeout and never return."""
        call = self._offsets_thread.submit(self._producer.send_offsets_to_transaction, offsets, self._group, TIMEOUT)
        try:
            call.result(TIMEOUT + 1)
        except TimeoutError:
            raise failure(KafkaError._TIMED_OUT, "the group's coordinator does not answer") from None
