"""A record batch as the matching kernel reads it: each record's kind, hashed id, times, label and queue."""

from hashlib import blake2s
from operator import length_hint

import numpy as np

from ....models.core.arrays import Array
from ....models.core.jit import inlined, kernel
from ..records import RecordBatch
from .budget import ALL_ROWS, EARLY_LABEL_BYTES

INVALID, ROW, ROW_WITH_ID, LABEL = range(4)
_RECORD_FIELDS = "kind", "id", "rank", "time", "label", "queue", "size", "watermark", "resume_time"
RECORD = np.dtype([(name, "i8") for name in _RECORD_FIELDS])


def kinds_of(records: RecordBatch) -> Array:
    content, kinds = records.content, np.full(len(records), ROW)
    kinds[np.fromiter(content.ids, np.int64, len(content.ids))] = ROW_WITH_ID
    kinds[content.label_only] = LABEL
    kinds[list(content.batch.invalid)] = INVALID
    return kinds


def join_keys(records: RecordBatch, all_labelled: bool = False) -> tuple[Array, Array]:
    """A 64-bit hash of each record's model and id, and its rank in a sample. The id 7 and the id "7" are the same.

    With `all_labelled`, a labelled row that has no id is given its offset in place of one, so that it can be held too.
    Checkpoints hold these hashes, so they must never change.
    """
    seeds = np.frombuffer(b"".join(blake2s(repr(key).encode()).digest() for key in records.model_keys), "<i8")
    ids = records.content.ids
    if all_labelled and len(ids) < len(records):
        labelled = np.flatnonzero(records.content.batch.cells.labels).tolist()
        ids = {row: f"\0{records.offsets[row]}" for row in labelled if row not in ids} | ids
    hashes, texts = seeds[1::4][records.model_of], list(map(str, ids.values()))
    characters = np.frombuffer(bytearray("".join(texts), "utf-32-le"), "<u4")
    rows, lengths = np.fromiter(ids, np.int64, len(texts)), np.fromiter(map(len, texts), np.int64, len(texts))
    _hash_ids(hashes, ranks := np.zeros_like(hashes), rows, lengths, characters)
    return hashes, ranks


def early_label_sizes(records: RecordBatch) -> Array:
    """What each label would take of the budget for early labels."""
    rows = records.content.label_only
    sizes = np.array([EARLY_LABEL_BYTES + len(key or b"") for key in records.model_keys])[records.model_of[rows]]
    return sizes + np.fromiter(map(length_hint, map(records.values.__getitem__, rows)), np.int64, len(rows))


@inlined
def _mixed(value: np.uint64) -> np.uint64:
    """SplitMix64's finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _hash_ids(hashes: Array, ranks: Array, rows: Array, lengths: Array, characters: Array) -> None:
    """hashlib would cost more for each id than learning its row does."""
    position = 0
    for index in range(len(rows)):
        value, rank = np.uint64(hashes[rows[index]]), np.uint64(1)
        for _ in range(lengths[index]):
            character = np.uint64(characters[position])
            value, rank = _mixed(value ^ character), _mixed(rank + character)
            position += 1
        hashes[rows[index]], ranks[rows[index]] = np.int64(value), rank % np.uint64(ALL_ROWS)
