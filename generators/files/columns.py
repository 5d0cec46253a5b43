"""From a table's columns to features and labels. Every table format ends here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...models.core.actions import NO_TIME
from ...models.core.arrays import I64
from ..chunks import Rows, pc
from ..errors import SourceError
from .roles import Roles

Converter = Callable[[pa.Array], pa.Array]

SAMPLE_ROWS = 5000  # what a file leaves unsaid is decided from this many rows
CHUNK_ROWS = 20_000
_CHUNK_CELLS = 1_000_000
_FEW_CLASSES, _MANY_CLASSES = 20, 200
_NOT_CLASSES = "so the label looks continuous; name a column of classes with --target, or insist with --categorical"
ODD_VALUE_ADVICE = "name the word with --missing, or the column with --categorical or --ignore"
# A number is in the finest of these units that puts it after 1973: nanoseconds, microseconds, milliseconds, seconds.
_TIME_UNITS = ((1e17, 1e-6), (1e14, 1e-3), (1e11, 1.0))
_LATEST_TIME = 2.0**62


class CellError(Exception):
    """A value that its column cannot hold. The column's reader knows the place and adds it."""

    def __init__(self, index: int, reason: str) -> None:
        self.index, self.reason = index, reason


def rows_at_once(width: int, most: int) -> int:
    """The number of rows in a chunk, which is lower for a wide table."""
    return max(1, min(most, _CHUNK_CELLS // width))


def refuse(values: pa.Array, wrong: pa.Array, reason: str) -> None:
    """Raise a `CellError` for the first value that is `wrong`."""
    if (index := pc.index(wrong, True).as_py()) >= 0:
        raise CellError(index, f"{values[index].as_py()!r:.60} {reason}")


def blank(values: pa.Array, where: pa.Array) -> pa.Array:
    return pc.if_else(where, None, values)


def map_distinct(values: pa.Array, convert: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    """Call `convert` once for each distinct value. Its ValueError says what is wrong with the value."""
    encoded = values.dictionary_encode()
    results = []
    for value in encoded.dictionary.to_pylist():
        try:
            results.append(convert(value))
        except ValueError as error:
            refuse(values, pc.equal(values, value), str(error))
    return pa.array(results, kind).take(encoded.indices)


def finite(numbers: pa.Array) -> pa.Array:
    if math.isfinite(pc.sum(numbers, min_count=0).as_py()):
        return numbers
    refuse(numbers, pc.is_inf(numbers), "is infinite; leave a missing value empty")
    return blank(numbers, pc.is_nan(numbers))


def timestamps(column: pa.Array, required: bool, in_milliseconds: bool = False) -> I64:
    """Milliseconds since 1970, from converted dates or numbers. A null is NO_TIME, unless a time is `required`."""
    is_date = pa.types.is_struct(column.type)
    column = column.field(0) if is_date else column
    if not pa.types.is_floating(column.type):
        refuse(column, column.is_valid(), "is not a date or a number of seconds")
        column = pa.nulls(len(column), pa.float64())
    numbers = column.to_numpy(zero_copy_only=False)
    missing = np.isnan(numbers)
    if required and missing.any():
        raise CellError(int(missing.argmax()), "the row has no time")
    if (wrong := (numbers < 0) | (numbers > _LATEST_TIME)).any():
        raise CellError(int(wrong.argmax()), "the time is before 1970, or too far ahead, for a Kafka record")
    guessed = np.select([numbers >= least for least, _ in _TIME_UNITS], [factor for _, factor in _TIME_UNITS], 1000.0)
    scale = 1.0 if in_milliseconds else 1000.0 if is_date else guessed
    # To a producer, 0 means the present time.
    return np.where(missing, NO_TIME, np.maximum(np.rint(np.nan_to_num(numbers) * scale), 1)).astype(np.int64)


def whole_labels(values: pa.Array) -> pa.Array:
    """Numbers, or their plain spellings, as integer classes."""
    return map_distinct(values, _whole_label, pa.int64())


def _whole_label(value: str | float) -> int:
    number = Decimal(value)  # a float would merge long identifiers
    if number != number.to_integral_value():
        raise ValueError(f"is not a whole number, {_NOT_CLASSES}")
    if not -(2**63) <= number < 2**63:
        raise ValueError("is too large for a label")
    return int(number)


def check_classes(roles: Roles, labels: Sequence[Any]) -> None:
    """Refuse a sample of labels that measure something or, if the label is a guess, that name each row."""
    if any(isinstance(label, dict | list) for label in labels) and roles.guessed:
        raise SourceError(f"the last field, {roles.names[roles.label]!r}, is nested; name the label with --target")
    if roles.label in roles.categorical:
        return
    name, many = roles.names[roles.label], max(_MANY_CLASSES, len(labels) / 2)
    numbers = [label for label in labels if type(label) in (int, float)]
    if fraction := next((number for number in numbers if number % 1 > 0), None):
        raise SourceError(f"column {name!r} holds {fraction}, {_NOT_CLASSES}")
    if (distinct := len(set(numbers))) > many:
        raise SourceError(f"column {name!r} holds {distinct} numbers in {len(labels)} rows, {_NOT_CLASSES}")
    if roles.guessed and (distinct := len({label for label in labels if type(label) is str})) > many:
        raise SourceError(
            f"the last column, {name!r}, holds {distinct} values in {len(labels)} rows, "
            "so it does not look like the label; name that with --target"
        )


def check_label_choice(roles: Roles, last_values: Sequence[Any]) -> None:
    """Refuse to choose between a column that is named as a label, and a last one that also looks like classes."""
    name, distinct = roles.names[roles.label], set(last_values) - {None}
    could_be_classes = 0 < len(distinct) <= _FEW_CLASSES and not any(
        type(value) is float and value % 1 for value in distinct
    )
    if roles.passed_over is not None and could_be_classes:
        last = roles.names[roles.passed_over]
        raise SourceError(f"the label may be {name!r} or the last column, {last!r}; name it with --target")


def without_words(values: pa.Array, words: Sequence[str]) -> pa.Array:
    """Blank the words that the user says stand for a missing value."""
    return blank(values, pc.is_in(values.cast(pa.string()), pa.array(words))) if words else values


@dataclass(frozen=True)
class Block:
    """Some rows' columns as the file has them, and the line or row number of each row."""

    columns: list[pa.Array]
    places: NDArray[np.int64]
    unit: str = "line"


@dataclass(frozen=True)
class Schema:
    """How to convert each column. It is fixed before the first chunk, so that all chunks agree."""

    roles: Roles
    converters: dict[int, Converter]  # by place. One that gives a struct makes a feature of each field.
    missing: Sequence[str]
    identify: Converter  # for the key and the id: gives text or integers

    def convert(self, block: Block) -> Rows:
        roles, columns, times, failures = self.roles, {}, {}, []
        aside = {place: self.identify for place in (roles.key, roles.id) if place is not None}
        for place, convert in (self.converters | aside).items():
            try:
                columns[place] = convert(without_words(block.columns[place], self.missing))
                if place in (roles.time, roles.label_time):
                    times[place] = timestamps(columns[place], required=place == roles.time)
            except CellError as error:
                failures.append((block.places[error.index], roles.names[place], error.reason))
        if failures:
            place, name, reason = min(failures, key=lambda failure: failure[0])
            raise SourceError(f"{block.unit} {place}, column {name!r}: {reason}")
        features = {}
        for place in roles.features:
            features |= named_parts(roles.names[place], columns[place], roles.names)
        keys = None if roles.key is None else columns[roles.key].cast(pa.string()).cast(pa.binary()).to_pylist()
        ids = None if roles.id is None else columns[roles.id].to_pylist()
        labels = columns[roles.label] if roles.is_labelled else pa.nulls(len(block.places), pa.string())
        return Rows(
            pa.record_batch(features), labels, None, keys, ids, times.get(roles.time), times.get(roles.label_time)
        )


def named_parts(name: str, column: pa.Array, taken: Sequence[str]) -> dict[str, pa.Array]:
    """A column as features: itself, or a struct's first field under its name and the others under dotted names."""
    if not pa.types.is_struct(column.type):
        return {name: column}
    (_, first), *parts = zip(column.type.names, column.flatten(), strict=True)
    return {name: first} | {f"{name}.{part}": values for part, values in parts if f"{name}.{part}" not in taken}
