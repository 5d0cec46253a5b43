"""The content of the held rows, in compressed blocks that a checkpoint writes only once."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ....models.core.arrays import Array, within
from ....models.core.batch import CATEGORICAL, WORD, Batch, Cells, concatenate, from_records
from ....models.core.snapshot import Blob, pack, unpack
from ....models.errors import SnapshotError
from ..batches import factorize, take
from ..keys import Key, key_from_text, key_to_text
from .budget import ROW_BYTES
from .index import WaitIndex

# Of an index entry, as they were when the row arrived.
FIXED_FIELDS = ("id", "time", "number", "cells", "rank", "size", "is_late")
FACTS = np.dtype([(name, "i8") for name in (*FIXED_FIELDS, "prediction")])
TABLE = "windows"
_BLOCK_BYTES = 200_000
_LEAST_TO_COMPACT = 2**20
_DIFFERENCED = ("time", "number")  # they rise in small steps, which compress well


class HeldRows(NamedTuple):
    batch: Batch
    keys: Array  # of their models
    facts: Array
    memos: Array  # [row, byte]

    def take(self, rows: Array, blank: Array | None = None) -> HeldRows:
        """These rows. Those that `blank` marks keep only what it takes to remember their id."""
        taken = HeldRows(take(self.batch, rows, blank), self.keys[rows], self.facts[rows], self.memos[rows])
        if blank is not None:
            taken.keys[blank], taken.memos[blank], taken.facts["size"][blank] = None, 0, ROW_BYTES
        return taken

    @staticmethod
    def join(parts: Sequence[HeldRows]) -> HeldRows:
        batches, keys, facts, memos = zip(*parts or [_NO_ROWS], strict=True)
        width = max(part.shape[1] for part in memos)
        memos = [
            part if part.shape[1] == width else np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in memos
        ]
        return HeldRows(concatenate(batches), *map(np.concatenate, (keys, facts, memos)))

    def of_keys(self, keys: Collection[Key]) -> Array:
        """Marks the rows of these models."""
        return np.fromiter(map(keys.__contains__, self.keys.tolist()), bool, len(self.keys))

    def with_own_names(self) -> HeldRows:
        """Without the names and labels of the other rows of the batches that these came from."""
        tokens = np.unique(self.batch.cells.features & ~CATEGORICAL).tolist()
        names = {token: self.batch.names[token] for token in tokens}
        return self._replace(batch=self.batch._replace(names=names, labels={}))

    @property
    def nbytes(self) -> int:
        return int(self.facts["size"].sum())


_NO_ROWS = HeldRows(from_records([], []), np.zeros(0, object), np.zeros(0, FACTS), np.zeros((0, 0), np.uint8))


class _Block(NamedTuple):
    blob: Blob
    rows: int
    nbytes: int

    @classmethod
    def of(cls, rows: HeldRows) -> _Block:
        starts, features, values, _ = rows.batch.cells
        tokens, (keys, key_numbers) = np.unique(features), factorize(rows.keys.tolist())
        facts = {name: rows.facts[name] for name in FACTS.names or ()}
        (blob,) = pack(
            {
                "counts": np.diff(starts).astype(np.int32),
                "tokens": tokens,
                "names": [rows.batch.names[token & ~CATEGORICAL] for token in tokens.tolist()],
                "features": np.searchsorted(tokens, features).astype(np.min_scalar_type(len(tokens))),
                "values": values,
                "keys": [*map(key_to_text, keys)],
                "key_numbers": key_numbers.astype(np.int32),
                "facts": facts | {name: np.diff(facts[name], prepend=0) for name in _DIFFERENCED},
                "memos": rows.memos.T,  # the same byte of each row's memo tends to be alike
            }
        )
        return cls(blob._replace(table=TABLE), rows.batch.size, rows.nbytes)


def read_block(saved: dict[str, Any]) -> HeldRows:
    """The rows of an unpacked block."""
    starts = np.concatenate([[0], saved["counts"].cumsum(dtype=np.int64)])
    row_count = len(starts) - 1
    tokens = saved["tokens"].astype(np.int64)
    values = saved["values"].astype(float)
    cells = Cells(starts, tokens[saved["features"]], values, np.zeros(row_count, np.int64))
    keys = np.array([*map(key_from_text, saved["keys"])], object)[saved["key_numbers"]]
    fits = (starts[-1],) == values.shape == cells.features.shape and len(keys) == row_count
    if not (fits and saved["counts"].min() >= 0 and within(tokens & ~WORD, 0, 2**52) and not np.isinf(values).any()):
        raise SnapshotError("its held rows are damaged")
    names = dict(zip((tokens & ~CATEGORICAL).tolist(), saved["names"], strict=True))
    facts = np.zeros(row_count, FACTS)
    for name, column in saved["facts"].items():
        facts[name] = column.cumsum() if name in _DIFFERENCED else column
    memos = saved["memos"].reshape(len(saved["memos"]), row_count).T.astype(np.uint8)
    return HeldRows(Batch(cells, names, {}, {}), keys, facts, memos)


@lru_cache(maxsize=32)
def _opened(blob: Blob) -> HeldRows:
    return read_block(unpack(blob.digest, lambda _: blob.data))


class RowStore:
    """Held rows by their positions in the index. How they fall into blocks never shows in an output."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._latest = _NO_ROWS  # too few for a block
        self._added_bytes = 0  # since the last compaction

    def load(self, blobs: Sequence[Blob]) -> Iterator[HeldRows]:
        """Take over stored blocks, and yield the rows of each."""
        for blob in blobs:
            rows = _opened(blob)
            self._blocks.append(_Block(blob, rows.batch.size, rows.nbytes))
            self._added_bytes = _LEAST_TO_COMPACT
            yield rows

    def blobs(self) -> list[Blob]:
        latest = [_Block.of(self._latest)] if self._latest.batch.size else []
        return [block.blob for block in self._blocks + latest]

    def get(self, positions: Array) -> HeldRows:
        """The positions must be in ascending order."""
        starts = np.cumsum([0, *(block.rows for block in self._blocks)])
        numbers, firsts = np.unique(np.searchsorted(starts, positions, "right") - 1, return_index=True)
        parts = []
        for number, some in zip(numbers.tolist(), np.split(positions, firsts[1:]), strict=False):
            rows = _opened(self._blocks[number].blob) if number < len(self._blocks) else self._latest
            parts.append(rows.take(some - starts[number]))
        return HeldRows.join(parts)

    def append(self, rows: HeldRows, index: WaitIndex) -> bool:
        """Add the rows whose entries the index has just been given. Returns whether positions have changed."""
        self._added_bytes += rows.nbytes
        rows = HeldRows.join([self._latest, rows])
        if rows.nbytes < _BLOCK_BYTES:
            self._latest = rows.with_own_names() if len(rows.batch.names) > len(self._latest.batch.names) else rows
            return False
        ended, self._latest = ~index.is_waiting(len(index) - rows.batch.size), _NO_ROWS
        for some in np.array_split(np.arange(rows.batch.size), min(rows.nbytes // _BLOCK_BYTES, rows.batch.size)):
            self._blocks.append(_Block.of(rows.take(some, ended[some])))
        if self._added_bytes <= max(_LEAST_TO_COMPACT, sum(block.nbytes for block in self._blocks) // 8):
            return False
        kept = np.ones(len(index), bool)
        self._blocks, self._added_bytes = list(self._compacted(index, kept)), 0
        index.keep(kept)
        return not kept.all()

    def rewrite(self, change: Callable[[HeldRows], HeldRows]) -> None:
        """Put all rows, in order, through a function that keeps their number, or returns them untouched."""
        for number, block in enumerate(self._blocks):
            if (rows := change(old := _opened(block.blob))) is not old:
                self._blocks[number] = _Block.of(rows)
        self._latest = change(self._latest)

    def _compacted(self, index: WaitIndex, kept: Array) -> Iterator[_Block]:
        """Shrink and merge the blocks that are small or a third unused, and unmark the rows that are dropped."""
        needed, waiting = index.is_needed(), index.is_waiting()
        sizes = np.where(waiting, index.entries["size"], ROW_BYTES * needed)
        remains: list[HeldRows] = []
        end = 0
        for block in self._blocks:
            span = slice(end, end := end + block.rows)
            stays = 3 * sizes[span].sum() > 2 * block.nbytes and block.nbytes > _BLOCK_BYTES // 4
            if not stays:
                kept[span] = needed[span]
                if len(rows := np.flatnonzero(needed[span])):
                    remains.append(_opened(block.blob).take(rows, ~waiting[span][rows]))
            if remains and (stays or end == len(kept) or sum(part.nbytes for part in remains) > _BLOCK_BYTES // 2):
                yield _Block.of(HeldRows.join(remains))
                remains = []
            if stays:
                yield block
