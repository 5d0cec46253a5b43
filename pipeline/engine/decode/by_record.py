"""Decodes one record at a time, through its format's library. It says what is wrong with a record that is not valid."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from ....models.core.arrays import Array
from ....models.core.batch import Batch, from_records
from ....models.errors import InvalidInputError
from ..fields import ONLY_A_LABEL, Id, Reader
from ..keys import Key
from .formats import MAX_VALUE_BYTES, Value, parse

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1024, 1_500_000  # few enough for their Python objects to stay in the processor's cache


class Content(NamedTuple):
    """What the values of some records hold."""

    batch: Batch  # each record's features and label
    ids: dict[int, Id]  # by row
    label_only: list[int]  # the rows that are only a late label
    features_of: Callable[[list[int]], list[dict[str, Any]]]  # reads some rows again, for the text that a batch lacks


class Part(NamedTuple):
    """Some rows of a record batch, decoded."""

    rows: Array
    batch: Batch
    ids: dict[int, Id]  # by row of the record batch
    is_label_only: bool


def decode_by_record(values: Sequence[Value], keys: Sequence[Key], rows: list[int], read: Reader) -> list[Part]:
    width = max((len(value) for row in rows[:8] if type(value := values[row]) is bytes), default=0)
    step = min(_ROWS_AT_ONCE, 32 + _BYTES_AT_ONCE // (width + 1))
    return [part for at in range(0, len(rows), step) for part in _decode(values, keys, rows[at : at + step], read)]


def _decode(values: Sequence[Any], keys: Sequence[Key], rows: list[int], read: Reader) -> list[Part]:
    """Late labels are a part of their own, because rows that all have the same features are built much faster."""
    full_rows, xs, ys, invalid, ids = [], [], [], {}, {}
    label_rows, labels = [], []
    for row in rows:
        value = values[row]
        try:
            x, y, identifier = read(_quickly_parsed(value) or parse(value), keys[row])
            if identifier is not None:
                ids[row] = identifier
        except InvalidInputError as error:
            x, y, invalid[len(xs)] = {}, None, str(error)
        if x is ONLY_A_LABEL:
            label_rows.append(row)
            labels.append(y)
        else:
            full_rows.append(row)
            xs.append(x)
            ys.append(y)
    batch = from_records(xs, ys)
    batch.invalid.update(invalid)
    parts = [Part(np.array(full_rows, np.int64), batch, ids, False)]
    return [*parts, Part(np.array(label_rows), from_records([{}] * len(labels), labels), {}, True)] if labels else parts


def _quickly_parsed(value: Value) -> Any:
    """A well-formed JSON object, or else None."""
    if type(value) is bytes and len(value) <= MAX_VALUE_BYTES:
        try:
            return message if type(message := orjson.loads(value)) is dict else None
        except ValueError:
            pass
    return None
