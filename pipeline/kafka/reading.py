"""Reading records: in batches of a bounded size, a topic to its end, or a partition backwards."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from ..settings import Settings
from .clients import Header, Place, new_consumer
from .cluster import Cluster
from .errors import failure

BATCH_BYTES = 16 * 2**20  # after decompression
_BATCH_RECORDS = 40_000
_PATIENCE = 30.0  # seconds without news from a partition that has not reached its end


def assign(consumer: Consumer, starts: list[TopicPartition]) -> None:
    """Add partitions to a consumer. Unless it knows their leaders by then, it looks for them up to a second later."""
    with suppress(KafkaException):  # it goes on trying by itself
        for topic in {start.topic for start in starts}:
            consumer.list_topics(topic, 1)
    consumer.incremental_assign(starts)


def consume(consumer: Consumer, timeout: float) -> list[Message]:
    """What the consumer has fetched, up to about `BATCH_BYTES`. It waits only if that is nothing."""
    messages = consumer.consume(1, timeout)
    size = sum(map(len, messages))
    while messages and size < BATCH_BYTES and len(messages) < _BATCH_RECORDS:
        # librdkafka takes a count and no size, so the steps grow only as the records prove to be small.
        count = min(32 * len(messages), _BATCH_RECORDS - len(messages), BATCH_BYTES * len(messages) // (size + 1))
        more = consumer.consume(count, 0)
        messages += more
        size += sum(map(len, more))
        if len(more) < count:
            break
    return messages


def without_notices(messages: list[Any]) -> tuple[list[Any], int]:
    """One partition's records, and the offset after them and after any transaction markers that follow."""
    end = 0
    if any(map(Message.error, messages)):
        for notice in filter(Message.error, messages):
            if notice.error().code() != KafkaError._PARTITION_EOF:
                raise KafkaException(notice.error())
            end = max(end, notice.offset())
        messages = [message for message in messages if not message.error()]
    return messages, max(end, messages[-1].offset() + 1 if messages else 0)


def headers_of(messages: list[Any]) -> dict[int, list[Header]]:
    """The headers of those records that have any, by row. Call it only once for a message.

    If a header's name is not UTF-8, confluent-kafka raises an error the first time, and the second time returns a
    broken list that crashes the process. Such a record counts as having no headers.
    """
    found, remaining = list[Any](), iter(messages)
    while len(found) < len(messages):
        try:
            found.extend(map(Message.headers, remaining))
        except UnicodeDecodeError, SystemError:
            found.append(None)
    return {row: headers for row, headers in enumerate(found) if headers} if any(found) else {}


def read(
    settings: Settings, starts: list[TopicPartition], follow: bool = False, **extra: Any
) -> Iterator[list[Message]]:
    """Committed records in batches, up to the present end or, if `follow`, for ever. Batches may be empty."""
    with closing(new_consumer(settings, fetch_wait_max_ms=50, **extra)) as consumer:
        assign(consumer, starts)
        unfinished = {(start.topic, start.partition) for start in starts}
        last_news = time.monotonic()
        while follow or unfinished:
            records = []
            for message in consume(consumer, 0.05):
                last_news = time.monotonic()
                if not (error := message.error()):
                    records.append(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard((message.topic(), message.partition()))  # type: ignore
                else:
                    raise KafkaException(error)
            if not follow and time.monotonic() > last_news + _PATIENCE:
                raise failure(KafkaError._TIMED_OUT, f"{starts[0].topic} gives no records")
            yield records


def read_backwards(cluster: Cluster, place: Place, committed: bool = True) -> Iterator[Iterator[Any]]:
    """A partition's records in stretches that grow tenfold, the latest stretch first and each in order."""
    isolation = "read_committed" if committed else "read_uncommitted"

    def stretch(start: int, end: int) -> Iterator[Any]:
        for records in read(cluster.settings, [TopicPartition(*place, start)], isolation_level=isolation):
            for record in records:
                if (record.offset() or 0) >= end:
                    return
                yield record

    first, (end,), length = cluster.bounds([place])[0].start, cluster.ends([place], committed), 1000
    while end > first:
        yield stretch(start := max(first, end - length), end)
        end, length = start, length * 10
