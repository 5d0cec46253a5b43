"""Produce a source's rows to a topic."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from ..models.core.actions import NO_TIME
from ..models.errors import DriftwellError
from .chunks import Chunk
from .sources import Source

_ROWS_AT_ONCE = 5_000
_BURSTS_A_SECOND = 200


def replay(
    source: Source,
    client: dict[str, Any],
    topic: str,
    keys: list[bytes],
    *,
    keep_own_keys: bool = True,
    rate: float | None = None,
) -> Iterator[int]:
    """Send the rows, yielding how many records after each burst. They take turns among `keys`.

    Rows whose file names a key keep it if `keep_own_keys`. A row with no time is sent with no timestamp, so that
    a worker answers as `evaluate` does. It ends once the broker has all of them.
    """
    failures: list[KafkaError] = []
    producer = Producer(
        {
            "partitioner": "murmur2_random",  # as Java's clients do
            "enable.idempotence": True,
            "compression.type": "lz4",
            "linger.ms": 5 if rate else 50,
            "batch.num.messages": 50_000,
            "message.timeout.ms": 60_000,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
        | client
    )
    producer.list_topics(topic, 10)
    burst = min(_ROWS_AT_ONCE, max(1, int(rate / _BURSTS_A_SECOND))) if rate else _ROWS_AT_ONCE
    chunks = _with_keys(replace(source, schedule=None).chunks(), keys, keep_own_keys)
    if source.schedule:
        chunks, rate = source.schedule.apply(chunks), rate and 2 * rate
    produce, sent, began = producer.produce, 0, None
    try:
        for chunk in chunks:
            messages = chunk.to_messages()
            times = [NO_TIME] * len(messages) if messages.times is None else messages.times.tolist()
            records = zip(messages.values, messages.keys or (), times, strict=True)
            began = began or time.monotonic()
            while not failures and (some := list(islice(records, burst))):
                if rate:
                    time.sleep(max(0.0, began + sent / rate - time.monotonic()))
                for value, key, timestamp in some:
                    try:
                        produce(topic, value, key, timestamp=timestamp)
                    except BufferError:
                        _produce_when_there_is_room(producer, topic, value, key, timestamp)
                    sent += 1
                producer.poll(0)
                yield len(some)
            if failures:
                break
    except (DriftwellError, KafkaException) as error:
        producer.flush()
        cause = f"row {sent + 1:,}: {error.args[0].str()}" if isinstance(error, KafkaException) else error
        raise DriftwellError(f"{cause} (the {sent:,} rows before were sent)") from error
    producer.flush()
    if failures:
        raise DriftwellError(f"could not write to {topic}: {failures[0].str()}")


def _with_keys(chunks: Iterable[Chunk], keys: list[bytes], keep_own_keys: bool) -> Iterator[Chunk]:
    turns = cycle(keys)
    for chunk in chunks:
        if keep_own_keys and chunk.keys:
            yield replace(chunk, keys=[own or next(turns) for own in chunk.keys])
        else:
            yield replace(chunk, keys=list(islice(turns, len(chunk))))


def _produce_when_there_is_room(
    producer: Producer, topic: str, value: bytes, key: bytes | None, timestamp: int
) -> None:
    while True:
        producer.poll(0.005)
        with suppress(BufferError):
            return producer.produce(topic, value, key, timestamp=timestamp)
