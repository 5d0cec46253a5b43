"""One partition's writes to Kafka: its outputs, its offset and its checkpoints."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Self

import orjson
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Producer, TopicPartition

from ..engine import Checkpoint, Chunk
from ..kafka.clients import TIMEOUT, producer_settings
from ..kafka.cluster import Cluster
from ..kafka.hanging import Positions
from ..kafka.markers import TRANSACTION_SECONDS
from ..kafka.reading import read
from ..kafka.sink import OutputBatch, TransactionalSink
from ..settings import OUTPUTS, TABLES, Settings
from .answers import answered_offset
from .state import Answers

_MOST_QUEUED_BYTES = 4 * 2**20


class CommittedOffset(NamedTuple):
    """The group's offset in one partition of the input, and what its metadata says."""

    offset: int | None
    set_by_driftwell: bool = False  # False if there is none, or if another tool has moved it
    checkpoint: str | None = None  # the digest of the one in force

    @classmethod
    def of(cls, committed: TopicPartition) -> Self:
        if committed.offset < 0:
            return cls(None)
        try:
            metadata = orjson.loads(committed.metadata or "")
            is_unmoved = metadata["offset"] == committed.offset
            return cls(committed.offset, is_unmoved, metadata["checkpoint"])
        except ValueError, KeyError, TypeError:
            return cls(committed.offset)


class PartitionWriter:
    """The two producers of one partition. Every call blocks, and after any failure only `close` is of use."""

    def __init__(self, cluster: Cluster, partition_counts: dict[str, int], partition: int) -> None:
        settings = cluster.settings
        self.cluster, self.partition, self.input = cluster, partition, (settings.topic("examples"), partition)
        outputs = [(topic, partition % partition_counts[topic]) for topic in map(settings.topic, OUTPUTS)]
        self.sink = TransactionalSink(cluster, f"{settings.app}-{self.input[0]}-{partition}", outputs, [self.input])
        self._compacted = {
            topic for topic, _ in outputs if "compact" in cluster.topic_config(topic).get("cleanup.policy", "")
        }
        self._failures = failures = list[KafkaError]()  # not through `self`, which would be in a cycle with it
        # Not in the transaction, because Faust cannot recover a changelog that holds transaction markers.
        self._changelog: Any = Producer(
            producer_settings(settings)
            | {"enable.idempotence": True, "on_delivery": lambda error, _: failures.append(error)}
        )

    def fence(self) -> CommittedOffset:
        """Shut out every earlier writer of the partition. Only then can its offset be trusted."""
        for table in TABLES:
            self._changelog.list_topics(self.cluster.settings.changelog(table), TIMEOUT)
        return CommittedOffset.of(*self.sink.open(self._positions))

    def committed_offset(self) -> CommittedOffset:
        return CommittedOffset.of(*self.cluster.decided_offsets([self.input]))

    def commit(
        self, offset: int, digest: str | None, answers: Iterable[Answers] = (), checkpoint: Checkpoint | None = None
    ) -> None:
        """Publish outputs, the offset after them and the digest of the checkpoint in force: all of these or none."""
        # 1. A new checkpoint's chunks. Nothing reads them until its digest is committed.
        if checkpoint:
            self._log(checkpoint.writes)
            self._flush_changelog()
        # 2. The transaction.
        metadata = orjson.dumps({"offset": offset, "checkpoint": digest}).decode()
        batches = [batch for some in answers for batch in self._batches(some)]
        self.sink.commit(batches, [TopicPartition(*self.input, offset, metadata)])
        # 3. What only earlier checkpoints needed.
        if checkpoint:
            self._log(checkpoint.deletions)

    def poll(self) -> None:
        """Call it now and then while nothing is committed, so that the producers' tokens are renewed."""
        self._changelog.poll(0)
        self.sink.poll()

    def close(self) -> None:
        self.sink.close()
        with suppress(KafkaException):  # what is left are tombstones, which the next task writes again
            self._changelog.flush(1)
        self._changelog.purge()
        with suppress(KafkaException):
            self._changelog.close()

    def get_input_offset(self, record: Any) -> int | None:
        """The input offset at which an output `record` was written, or None if it is not of this app and partition."""
        return answered_offset(self.cluster.settings, self.partition, record)

    def _positions(self, offsets: list[TopicPartition]) -> Positions:
        committed = CommittedOffset.of(*offsets)
        return Positions(committed.offset or 0, self.get_input_offset)

    def _batches(self, answers: Answers) -> Iterable[OutputBatch]:
        for (topic, partition), output, headers in zip(
            self.sink.outputs, answers.outputs, answers.headers, strict=True
        ):
            keys = [key or b"" for key in output.keys] if topic in self._compacted else output.keys  # or it is refused
            yield OutputBatch(topic, partition, keys, output.values, headers)

    def _log(self, chunks: list[Chunk]) -> None:
        queued = 0
        for table, key, value in chunks:
            self._changelog.produce(self.cluster.settings.changelog(table), value, key, self.partition)
            queued += len(value or b"")
            if queued > _MOST_QUEUED_BYTES:  # the queue is a second copy
                self._flush_changelog()
                queued = 0

    def _flush_changelog(self) -> None:
        if self._changelog.flush(TRANSACTION_SECONDS) or self._failures:
            raise KafkaException(self._failures[0] if self._failures else KafkaError(KafkaError._TIMED_OUT))


def read_changelogs(settings: Settings, partition: int) -> list[Chunk]:
    """A partition's chunks, straight from the broker."""
    tables = {settings.changelog(table): table for table in TABLES}
    starts = [TopicPartition(topic, partition, OFFSET_BEGINNING) for topic in tables]
    chunks: dict[bytes, Chunk] = {}
    for records in read(settings, starts, fetch_max_bytes=2**23):  # they are compressed already
        for record in records:
            chunk = Chunk(tables[record.topic()], record.key(), record.value())  # type: ignore
            chunks[chunk.key] = chunk
    return [chunk for chunk in chunks.values() if chunk.value is not None]
