"""JSON Lines files, of input messages or of flat rows."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from ..chunks import Messages, Times
from ..errors import SourceError
from .columns import (
    CHUNK_ROWS,
    SAMPLE_ROWS,
    CellError,
    Converter,
    check_classes,
    check_label_choice,
    named_parts,
    rows_at_once,
    timestamps,
)
from .dates import date_converter, detect_pattern
from .inference import has_fraction
from .numbers import POINT, are_padded_codes, without_missing
from .options import ReadOptions
from .roles import Roles, is_label_name, same_name
from .storage import Content

Record = dict[str, Any]

TIMESTAMP = "timestamp"
_MESSAGE_FIELDS = {"x", "y", "id", "key", TIMESTAMP}
_BYTES_PER_CELL = 20


class JsonLinesReader:
    rows = None

    def __init__(self, content: Content, options: ReadOptions) -> None:
        self._content, self._missing = content, set(options.missing)
        lines = list(islice(self._lines(), rows_at_once(self._width(), SAMPLE_ROWS)))
        sample = [record for number, line in lines if (record := _parse(line, number))]
        if not sample or lines[0][1].strip() == b"[":
            raise SourceError("expected one JSON object a line, in UTF-8" if lines else "holds no rows")
        self._options, self._time_converters = options, dict[str, Converter]()
        are_messages = _are_messages(sample) and same_name(options.target or "y", "y") and options.part != "labels"
        if options.part == "records" and are_messages:
            raise SourceError("holds input messages")
        self._holds_messages = are_messages or options.part == "records"
        if self._holds_messages:
            if options.ignore or options.categorical or options.missing or options.id_column not in (None, "id"):
                raise SourceError(
                    "holds input messages, which are taken as they are; options for columns need flat rows"
                )
            self.roles = Roles.of(["x", "y"], ReadOptions(), "y")
            named = (
                options.key_column,
                options.time_column,
                options.label_time_column if options.part != "features" else None,
            )
            if absent := [name for name in named if name and not any(name in record for record in sample)]:
                raise SourceError(f"no record has the field {absent[0]!r} at its top level")
            self._time_fields = named[1] or TIMESTAMP, named[2]
        else:
            # The widest row's fields come last, because other rows may leave the label out.
            widest = max(sample, key=len)
            rarer = dict.fromkeys(name for record in sample for name in record if name not in widest)
            self.roles = roles = Roles.of([*rarer, *widest], options)
            self._time_fields = [
                None if place is None else roles.names[place] for place in (roles.time, roles.label_time)
            ]
        if options.part != "records":
            check_classes(
                self.roles, [self._label(record.get(self.roles.names[self.roles.label])) for record in sample]
            )
        if (last := self.roles.passed_over) is not None:
            values = [record.get(self.roles.names[last]) for record in sample]
            check_label_choice(self.roles, [value for value in values if not isinstance(value, dict | list)])
        self._converters = {} if self._holds_messages else self._text_converters(sample, options.day_first)

    def chunks(self) -> Iterator[Messages]:
        lines, size = self._lines(), rows_at_once(self._width(), CHUNK_ROWS)
        while batch := list(islice(lines, size)):
            wanted = filter(self._needs_parsing, batch) if self._holds_messages else batch
            records = {number: record for number, line in wanted if (record := _parse(line, number)) is not None}
            times, label_times = (self._take_times(name, records, [*dict(batch)]) for name in self._time_fields)
            keyed = self._keyed_messages(records) if self._holds_messages else self._keyed_rows(records)
            # What cannot be read or written goes on as it came, for the engine to reject.
            pairs = [(number in keyed and _encoded(*keyed[number])) or (None, line) for number, line in batch]
            keys = [key for key, _ in pairs]
            yield Messages(
                [value for _, value in pairs], keys if keys.count(None) < len(keys) else None, times, label_times
            )

    def _needs_parsing(self, numbered: tuple[int, bytes]) -> bool:
        options, line = self._options, numbered[1]
        named = options.key_column or options.time_column or options.label_time_column
        return bool(named) or b'"key"' in line or b'"timestamp"' in line or b"Infinity" in line

    def _take_times(self, name: str | None, records: dict[int, Record], numbers: list[int]) -> Times:
        """Remove a time field from the records. A message's own `timestamp` is in milliseconds, as Kafka's is."""
        values = [records.get(number, {}).pop(name, None) for number in numbers] if name else []
        is_named = name in (self._options.time_column, self._options.label_time_column)
        if not name or not (is_named or name in self._time_converters or values.count(None) < len(values)):
            return None
        texts = pa.array([value if type(value) is str else None for value in values], pa.string())
        if self._time_converters.setdefault(name, POINT.parse) == POINT.parse and (
            pattern := detect_pattern(name, texts.drop_null().unique().to_pylist(), self._options.day_first)
        ):
            self._time_converters[name] = date_converter(pattern)
        plain = pa.array([float(value) if type(value) in (int, float) else None for value in values], pa.float64())
        try:
            columns = plain, self._time_converters[name](texts)
            times = np.maximum(*(timestamps(column, False, not is_named and column is plain) for column in columns))
            for index in np.flatnonzero(times < 0).tolist():
                is_due = name == self._options.time_column and not self._holds_messages and numbers[index] in records
                if (is_due and self._options.part != "labels") or type(values[index]) in (dict, list, bool):
                    raise CellError(index, "the row has no time")
        except CellError as error:
            raise SourceError(f"line {numbers[error.index]}, column {name!r}: {error.reason}") from None
        return times

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        # Bytes that are not UTF-8 spoil only their own line, and pass through unchanged.
        with self._content.open_text(errors="surrogateescape") as text:
            for number, line in enumerate(text, 1):
                if line.strip():
                    yield number, line.rstrip("\n").encode(errors="surrogateescape")

    def _width(self) -> int:
        return 1 + max((len(line) for _, line in islice(self._lines(), 10)), default=0) // _BYTES_PER_CELL

    def _text_converters(self, sample: list[Record], day_first: bool | None) -> dict[str, Converter]:
        """Converters for dates, and for numbers if the file quotes them all. Elsewhere "5411" is a category."""
        names = [self.roles.names[place] for place in self.roles.features if place not in self.roles.categorical]
        converters, quoted = {}, {}
        for name in names:
            texts = {
                value: 0 for record in sample if type(value := record.get(name)) is str and value not in self._missing
            }
            if pattern := detect_pattern(name, list(texts), day_first):
                converters[name] = date_converter(pattern)
            elif len(values := without_missing(_as_array(texts)).drop_null()) and not POINT.matches(values).false_count:
                quoted |= {} if are_padded_codes(values) else {name: values}
        has_bare_numbers = any(type(record.get(name)) in (int, float) for record in sample for name in names)
        if not has_bare_numbers and any(map(has_fraction, quoted.values())):
            converters |= dict.fromkeys(quoted, POINT.parse)
        return converters

    def _keyed_messages(self, records: dict[int, Record]) -> dict[int, tuple[Any, Record]]:
        if name := self._options.key_column:  # it stays, as it does with `forward --key`
            return {number: (record.get(name), record) for number, record in records.items()}
        return {number: (record.pop("key", None), record) for number, record in records.items()}

    def _keyed_rows(self, records: dict[int, Record]) -> dict[int, tuple[Any, Record]]:
        roles, names, keyed = self.roles, self.roles.names, {}
        dropped = set(names) - {names[place] for place in roles.features}
        categorical = [names[place] for place in roles.categorical - {roles.id}]
        for number, x in records.items():
            if self._missing:
                x.update({name: None for name, value in x.items() if str(value) in self._missing})
            for name in categorical:
                if type(x.get(name)) in (int, float) and not math.isnan(x[name]):
                    x[name] = str(x[name])
            message = {"x": x, "y": self._label(x.get(names[roles.label])) if roles.is_labelled else None}
            if roles.id is not None:
                message["id"] = x.get(names[roles.id])
            keyed[number] = None if roles.key is None else x.get(names[roles.key]), message
            for name in dropped:
                x.pop(name, None)
        for name, convert in self._converters.items():
            _convert_texts(records, name, convert, names)
        return keyed

    def _label(self, y: Any) -> Any:
        if self._missing and str(y) in self._missing:
            return None
        return int(y) if type(y) is float and y.is_integer() else y


def _convert_texts(records: dict[int, Record], name: str, convert: Converter, taken: list[str]) -> None:
    texts = {number: record for number, record in records.items() if type(record.get(name)) is str}
    try:
        column = convert(_as_array(record[name] for record in texts.values()))
    except CellError as error:
        raise SourceError(f"line {list(texts)[error.index]}, column {name!r}: {error.reason}") from None
    for part, values in named_parts(name, column, taken).items():
        for record, value in zip(texts.values(), values.to_pylist(), strict=True):
            record[part] = value


def _as_array(texts: Iterable[str]) -> pa.Array:
    return pa.array([text.encode(errors="replace") for text in texts], pa.string())


def _encoded(key: Any, message: Record) -> tuple[bytes | None, bytes] | None:
    try:
        if key is not None:
            key = key.encode() if isinstance(key, str) else orjson.dumps(key)
        return key, orjson.dumps(message)
    except orjson.JSONEncodeError, UnicodeEncodeError:
        return None


def _are_messages(sample: list[Record]) -> bool:
    """Whether `x` holds the features. In a flat row it may be one nested feature, but then a label follows it."""
    nested = [record for record in sample if isinstance(record.get("x"), dict | list)]
    if not nested or any("y" in record for record in sample):
        return bool(nested)
    return any(set(record) <= _MESSAGE_FIELDS or [*record][-1] == "x" for record in nested) and not any(
        is_label_name(name) for record in nested for name in record
    )


def _parse(line: bytes, number: int) -> Record | None:
    """The line's object, or None for a bad line."""
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError:
        try:
            record = json.loads(line.decode())  # Python writes bare NaN and Infinity, which orjson refuses
            _refuse_infinite(record, number)
        except ValueError, RecursionError:
            return None
    return record if isinstance(record, dict) else None


def _refuse_infinite(value: Any, number: int, path: tuple[str, ...] = ()) -> None:
    if isinstance(value, float) and math.isinf(value):
        raise SourceError(f"line {number}, column {'.'.join(path)!r}: {value} is infinite; write null instead")
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_infinite(inner, number, (*path, str(name)))
