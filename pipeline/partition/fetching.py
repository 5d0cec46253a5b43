"""Fetches the input in batches. aiokafka, which Faust would use, is too slow for that."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any, Self

from confluent_kafka import KafkaException, Message, TopicPartition

from ...models.errors import DriftwellError
from ..decoders import SchemaErrors, ValueDecoder
from ..engine import Key, Policy, RecordBatch, Value
from ..kafka.clients import Header, new_consumer
from ..kafka.cluster import Cluster
from ..kafka.reading import assign, consume, headers_of, read, without_notices
from ..settings import Settings

TIMESTAMP_HEADER = "driftwell.timestamp"  # a record's own time, where `forward` could not give it that
_IDLE_SECONDS = 0.2
_PREFETCHED_RECORDS = 40_000


@dataclass(eq=False)
class Records:
    """All that a partition holds from `start` up to `end`. Transactions leave gaps between the offsets."""

    start: int
    end: int
    offsets: list[int]
    keys: list[Key]
    values: list[bytes | None]
    timestamps: list[int]
    headers: dict[int, list[Header]]  # by row
    batch: RecordBatch | None = None  # once they are decoded

    @classmethod
    def of(cls, messages: list[Any], start: int = 0) -> Self:
        """From one partition's messages, notices included. Raises the error that one of them reports."""
        messages, end = without_notices(messages)
        offsets: Any = list(map(Message.offset, messages))
        keys, values = list(map(Message.key, messages)), list(map(Message.value, messages))
        timestamps, headers = [timestamp for _, timestamp in map(Message.timestamp, messages)], headers_of(messages)
        for row, some in headers.items():
            if (own := dict(some).get(TIMESTAMP_HEADER)) and own.isdigit() and len(own) < 20 and int(own) < 2**63:
                timestamps[row] = int(own)
        return cls(start, max(start, end), offsets, keys, values, timestamps, headers)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Consecutive records as one batch, which has yet to be decoded unless there is only one part."""
        if len(parts) == 1:
            return parts[0]
        offsets, keys, values, timestamps, headers = [], [], [], [], {}
        for part in parts:
            headers |= {len(offsets) + row: some for row, some in part.headers.items()}
            offsets += part.offsets
            keys += part.keys
            values += part.values
            timestamps += part.timestamps
        return cls(parts[0].start, parts[-1].end, offsets, keys, values, timestamps, headers)

    def __post_init__(self) -> None:
        self.nbytes = sum(map(len, filter(None, self.values))) + sum(map(len, filter(None, self.keys)))
        self.schema_errors: SchemaErrors = {}  # kept between the retries of `decode`

    def decode(self, policy: Policy, decoder: ValueDecoder) -> RecordBatch:
        """Raises `RegistryAwayError` if a schema cannot be had just now."""
        if self.batch is None:
            decoded = decoder.decode(self.values, self.headers, schema_errors=self.schema_errors)
            self.batch = self._batch(policy, decoded)
        return self.batch

    def decode_if_cached(self, policy: Policy, decoder: ValueDecoder) -> None:
        if (decoded := decoder.decode_cached(self.values, self.headers)) is not None:
            self.batch = self._batch(policy, decoded)

    def _batch(self, policy: Policy, decoded: Iterable[Value]) -> RecordBatch:
        return RecordBatch.decode(policy, self.offsets, self.keys, self.values, self.timestamps, decoded)  # type: ignore


class Fetcher:
    """One consumer for some partitions of the input. Its calls block, and only one may run at a time."""

    def __init__(self, settings: Settings, decoder: ValueDecoder) -> None:
        self._topic, self._policy, self._decoder = settings.topic("examples"), settings.policy, decoder
        self._consumer = new_consumer(settings, auto_offset_reset="error", queued_min_messages=_PREFETCHED_RECORDS)
        self._positions: dict[int, int] = {}

    def change(self, stops: list[int], starts: dict[int, int]) -> None:
        """Stop fetching some partitions, and then start others, each at its offset."""
        self._consumer.incremental_unassign([TopicPartition(self._topic, partition) for partition in stops])
        assign(self._consumer, [TopicPartition(self._topic, *start) for start in starts.items()])
        self._positions = {number: at for number, at in self._positions.items() if number not in stops} | starts

    def close(self) -> None:
        self._consumer.close()

    def fetch(self, undecoded: Container[int] = ()) -> dict[int, Records | KafkaException]:
        """What has arrived for each partition, decoded unless it is in `undecoded` or must wait for the registry."""
        by_partition: dict[Any, list[Message]] = defaultdict(list)
        for message in consume(self._consumer, _IDLE_SECONDS if self._positions else _IDLE_SECONDS / 4):
            by_partition[message.partition()].append(message)
        fetched: dict[int, Records | KafkaException] = {}
        for partition in by_partition.keys() & self._positions.keys():
            try:
                records = Records.of(by_partition.pop(partition), self._positions[partition])
            except KafkaException as error:
                fetched[partition] = error
                continue
            if records.end > records.start:
                if partition not in undecoded:
                    records.decode_if_cached(self._policy, self._decoder)
                fetched[partition], self._positions[partition] = records, records.end
        return fetched


def last_starts(cluster: Cluster, topic: str, count: int | None) -> list[TopicPartition]:
    """Where the last `count` offsets of each partition of a topic begin, or with None where it does."""
    places = [(topic, partition) for partition in range(cluster.partition_count(topic))]
    return [
        TopicPartition(*place, kept.start if count is None else max(kept.start, kept.stop - count))
        for place, kept in zip(places, cluster.bounds(places) if places else [], strict=True)
    ]


def latest_batches(settings: Settings, count: int) -> dict[int, RecordBatch]:
    """Up to `count` of the last records of each partition of the input that has any."""
    topic, decoder, latest = settings.topic("examples"), ValueDecoder(settings), defaultdict(list)
    with Cluster(settings) as cluster:
        if not (starts := last_starts(cluster, topic, count)):
            raise DriftwellError(f"there is no topic {topic} to check; name the input with the setting examples_topic")
    for messages in read(settings, starts):
        for message in messages:
            latest[message.partition()].append(message)
    return {number: Records.of(latest[number][-count:]).decode(settings.policy, decoder) for number in sorted(latest)}
