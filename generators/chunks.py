"""The two forms in which a source hands over its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

pc: Any = pyarrow.compute  # its functions are made at import, out of a type checker's sight
Times = NDArray[np.int64] | None  # milliseconds since 1970, or NO_TIME; None where the source has no such column


@dataclass(frozen=True)
class Rows:
    """Rows with columns in common. A null is a missing feature, or a row without a label."""

    features: pa.RecordBatch  # float64 columns are numbers; string and bool columns are categories
    labels: pa.Array  # string, int64 or bool
    concepts: NDArray[np.int64] | None = None  # the truth, where a generator knows it
    keys: Sequence[bytes | None] | None = None  # where the file has a column for them
    ids: Sequence[str | int | None] | None = None
    times: Times = None
    label_times: Times = None

    def __len__(self) -> int:
        return len(self.labels)

    def head(self, count: int) -> Rows:
        return _head(self, count)

    def to_messages(self) -> Messages:
        """Written a column at a time, which is several times as fast as a dict for each row."""
        if not len(self):
            return Messages([], self.keys, self.times)
        parts: list[Any] = [b'{"x":{']
        for place, (name, column) in enumerate(zip(self.features.schema.names, self.features.columns, strict=True)):
            parts += [b"," * bool(place) + orjson.dumps(name) + b":", _as_json(column)]
        parts += [b'},"y":', _as_json(self.labels)]
        if self.ids:
            parts += [b',"id":', pa.array(map(orjson.dumps, self.ids), pa.binary())]
        return Messages(pc.binary_join_element_wise(*parts, b"}", b"").to_pylist(), self.keys, self.times)


def _as_json(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):  # a null becomes NaN, and that null again
        text = orjson.dumps(column.to_numpy(zero_copy_only=False), option=orjson.OPT_SERIALIZE_NUMPY)
        return pc.split_pattern(pa.array([text[1:-1]]), b",").values
    encoded = column.dictionary_encode(null_encoding="encode")
    return pa.array(map(orjson.dumps, encoded.dictionary.to_pylist()), pa.binary()).take(encoded.indices)


@dataclass(frozen=True)
class Messages:
    """Rows as values for the input topic. The engine, not the reader, judges whether they are valid."""

    values: list[bytes]
    keys: Sequence[bytes | None] | None = None  # where the file names them
    times: Times = None
    label_times: Times = None
    truth: list[Any] | None = None  # each row's label, where that is sent later or never

    def __len__(self) -> int:
        return len(self.values)

    def head(self, count: int) -> Messages:
        return _head(self, count)

    def take(self, rows: NDArray[np.int64]) -> Messages:
        """These records, as a topic would hold them."""
        values, keys = (column and [column[row] for row in rows.tolist()] for column in (self.values, self.keys))
        return Messages(values, keys, None if self.times is None else self.times[rows])  # type: ignore

    def to_messages(self) -> Messages:
        return self


def _head(chunk: Any, count: int) -> Any:
    return replace(chunk, **{name: column[:count] for name, column in vars(chunk).items() if column is not None})


Chunk = Rows | Messages
