"""A source's chunks as the record batches that a worker would get from `driftwell replay`."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...generators.chunks import Chunk, Rows
from ...models.core.arrays import Array
from ...models.core.batch import Categories, from_columns
from ..engine import Policy, RecordBatch
from ..engine.batches import factorize, group_rows
from ..engine.decode import Content
from ..management.placing import hashed_partition


class Part(NamedTuple):
    """One partition's share of a chunk."""

    partition: int
    rows: Array  # in the chunk
    records: RecordBatch


class Input(NamedTuple):
    """A decoded chunk, which any number of learners can then take."""

    chunk: Chunk
    parts: list[Part]

    @classmethod
    def of(cls, chunk: Chunk, policy: Policy | None = None, partitions: int = 1) -> Input:
        """The rows are read as the policy's routes say.

        Waits end by a partition's time, so keyed rows that have times are dealt out to `partitions` as Kafka would.
        """
        policy, rows = policy or _default_policy(), np.arange(len(chunk))
        if partitions == 1 or chunk.times is None or not chunk.keys:
            return cls(chunk, [Part(0, rows, _records(chunk, policy))])
        keys, key_of = factorize(chunk.keys)
        partition_of = np.array([0 if key is None else hashed_partition(key, partitions) for key in keys])[key_of]
        groups, messages = group_rows(rows, partition_of, range(partitions)), chunk.to_messages()
        return cls(chunk, [Part(at, some, _records(messages.take(some), policy)) for at, some in groups.items()])


@cache
def _default_policy() -> Policy:
    return Policy()


def _records(chunk: Chunk, policy: Policy) -> RecordBatch:
    offsets, keys = range(len(chunk)), chunk.keys or [None] * len(chunk)
    times = [0] * len(chunk) if chunk.times is None else chunk.times.tolist()
    if not (isinstance(chunk, Rows) and policy.reads_plainly):
        return RecordBatch.decode(policy, offsets, keys, chunk.to_messages().values, times)
    columns = {name: _column(chunk.features[name]) for name in chunk.features.schema.names}
    ids = {row: identifier for row, identifier in enumerate(chunk.ids or ()) if identifier is not None}
    batch = from_columns(columns, _categories(chunk.labels))
    content = Content(batch, ids, [], lambda rows: chunk.features.take(rows).to_pylist())
    return RecordBatch(policy, content, offsets, keys, (), times)


def _column(column: pa.Array) -> Array | Categories:
    return column.to_numpy(zero_copy_only=False) if pa.types.is_floating(column.type) else _categories(column)


def _categories(column: pa.Array) -> Categories:
    encoded = column.dictionary_encode()
    return Categories(encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist())
