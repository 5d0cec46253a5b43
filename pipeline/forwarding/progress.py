"""What a forwarder commits with its offsets, and the header that ties its records to their transaction."""

from contextlib import suppress
from typing import Any, NamedTuple, Self

import orjson
from confluent_kafka import TopicPartition

from ..engine import Key
from ..kafka.clients import Header
from ..kafka.hanging import Positions
from ..kafka.reading import headers_of

TRANSACTION_HEADER = "driftwell.transaction"


class Progress(NamedTuple):
    """The metadata of a forwarder's offsets."""

    transaction: int = 0  # a number that grows with each one
    time: int = 0  # the timestamp up to which records have been sent
    forwarder: str = ""  # a random id of the process

    @classmethod
    def of(cls, offsets: list[TopicPartition]) -> Self:
        found = [cls()]
        for offset in offsets:
            with suppress(ValueError, TypeError):
                found.append(cls(**orjson.loads(offset.metadata or "")))
        return max(found)

    @property
    def metadata(self) -> str:
        return orjson.dumps(self._asdict()).decode()


def mark_transaction(name: str, transaction: int, keys: list[Key], headers: dict[int, list[Header]]) -> None:
    """Give a header to each key's first record, and so to the first in each partition, and to those without a key."""
    rows = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
    keyless = [row for row, key in enumerate(keys) if key is None] if None in rows else []
    mark = TRANSACTION_HEADER, f"{name} {transaction}".encode()
    for row in {*rows.values(), *keyless}:
        headers[row] = [*headers.get(row, []), mark]


def positions(name: str, offsets: list[TopicPartition]) -> Positions:
    """A marked record's position is the number of its transaction."""

    def of_record(record: Any) -> int | None:
        mark = dict(headers_of([record]).get(0, [])).get(TRANSACTION_HEADER) or b""
        writer, _, number = mark.partition(b" ")
        return int(number) if writer == name.encode() and number.isdigit() and len(number) < 20 else None

    return Positions(Progress.of(offsets).transaction + 1, of_record)
