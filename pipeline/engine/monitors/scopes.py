"""Which rows are watched together. A busy key is a scope of its own, and a partition's other keys share one."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np

from ....models.core.arrays import I64, Array, Bools
from ....models.core.jit import kernel
from ....models.core.snapshot import stored
from ..keys import Key

SHARED = 0
SCOPES = 17
_BUSY_ROWS, _PERIOD = 128, 2048  # a key with this many rows in one period of the partition's is busy
_COUNTERS = 1024


class ScopedRows(NamedTuple):
    """The rows of a batch that have features, each with its scope."""

    rows: I64
    scopes: I64
    is_first: Bools  # marks the row with which a key gets its scope, whose earlier state is another key's


@stored("Scopes")
@dataclass(eq=False)
class Scopes:
    """The keys that have a scope of their own. When all are taken, the key that has been silent longest loses its."""

    keys: Annotated[I64, "17"] = field(default_factory=lambda: np.full(SCOPES, -1))  # as checksums
    last_rows: Annotated[I64, "17"] = field(default_factory=lambda: np.zeros(SCOPES, np.int64))
    counters: Annotated[I64, "1024"] = field(default_factory=lambda: np.zeros(_COUNTERS, np.int64))  # by checksum
    rows: int = 0

    def assign(self, rows: Array, model_of: Array, model_keys: Sequence[Key]) -> ScopedRows:
        checksums = np.array([2**32 if key is None else zlib.crc32(key) for key in model_keys], np.int64)
        scoped = ScopedRows(rows, np.empty(len(rows), np.int64), np.zeros(len(rows), bool))
        _assign(self.keys, self.last_rows, self.counters, self.rows, checksums[model_of[rows]], scoped)
        self.rows += len(rows)
        return scoped


@kernel
def _assign(keys: I64, last_rows: I64, counters: I64, rows_before: int, checksums: I64, scoped: ScopedRows) -> None:
    for index in range(len(checksums)):
        checksum, number, scope = checksums[index], rows_before + index + 1, SHARED
        if number % _PERIOD == 0:
            for counter in range(_COUNTERS):
                counters[counter] = 0
        for other in range(1, SCOPES):
            scope = other if keys[other] == checksum else scope
        if scope == SHARED:
            counters[checksum % _COUNTERS] += 1
            if counters[checksum % _COUNTERS] >= _BUSY_ROWS:
                scope = 1
                for other in range(2, SCOPES):
                    scope = other if last_rows[other] < last_rows[scope] else scope
                keys[scope], counters[checksum % _COUNTERS], scoped.is_first[index] = checksum, 0, True
        last_rows[scope], scoped.scopes[index] = number, scope
