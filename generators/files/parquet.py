"""Parquet files."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..chunks import Rows, pc
from ..errors import SourceError
from .columns import CHUNK_ROWS, Block, Converter, Schema, blank, finite, map_distinct, rows_at_once, whole_labels
from .dates import date_features
from .options import ReadOptions
from .roles import Roles
from .storage import Content

_UUID = pa.binary(16)
_INT96: dict[str, Any] = {"coerce_int96_timestamp_unit": "us"}  # in nanoseconds, dates past 2262 wrap round
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class ParquetReader:
    def __init__(self, content: Content, options: ReadOptions) -> None:
        self._content = content
        with _open(content) as file:
            self.rows: int = file.metadata.num_rows
            schema = _flatten(file.schema_arrow.empty_table()).schema
        self.roles = roles = Roles.of(schema.names, options)
        converters = {
            place: _converter(schema.names[place], schema.types[place], is_label=place == roles.label)
            for place in roles.converted
        }
        converters |= {place: _as_text for place in converters if place in roles.categorical}
        self._schema = Schema(roles, converters, options.missing, _identify)

    def chunks(self) -> Iterator[Rows]:
        first_row = 1
        with _open(self._content) as file:
            for batch in file.iter_batches(rows_at_once(len(self.roles.names), CHUNK_ROWS)):
                columns = [column.combine_chunks() for column in _flatten(pa.table(batch)).columns]
                yield self._schema.convert(Block(columns, first_row + np.arange(len(batch)), "row"))
                first_row += len(batch)


@contextmanager
def _open(content: Content) -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack:
        stream = stack.enter_context(content.open_bytes())
        if not stream.seekable():  # Parquet is read from its end, which archives and pipes hide
            unpacked = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, unpacked)
            stream = unpacked
        yield stack.enter_context(pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False, **_INT96))


def _flatten(table: pa.Table) -> pa.Table:
    """Give nested fields dotted names and UUIDs their text, and leave out the row numbers that pandas appends."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    for place, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType) or field.type == _UUID:
            table = table.set_column(place, field.name, _plain(table.column(place).combine_chunks()))
    return table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])


def _plain(column: pa.Array) -> pa.Array:
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    return map_distinct(column, lambda raw: str(UUID(bytes=raw)), pa.string()) if column.type == _UUID else column


def _converter(name: str, kind: pa.DataType, *, is_label: bool) -> Converter:
    types = pa.types
    if types.is_dictionary(kind):
        convert = _converter(name, kind.value_type, is_label=is_label)
        return lambda values: convert(values.dictionary_decode())
    if types.is_boolean(kind):
        return lambda values: values
    if types.is_integer(kind) and is_label:
        return whole_labels
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_null(kind):
        return (lambda values: whole_labels(_numbers(values))) if is_label else _numbers
    if (types.is_timestamp(kind) or types.is_date(kind)) and not is_label:
        return _dates
    if types.is_temporal(kind) and not is_label:
        return _seconds
    if (
        types.is_nested(kind)
        or types.is_binary(kind)
        or types.is_large_binary(kind)
        or types.is_fixed_size_binary(kind)
    ):
        raise SourceError(f"column {name!r} holds {kind}, not numbers, text, booleans or dates; use --ignore")
    return _as_text


def _as_text(values: pa.Array) -> pa.Array:
    return (blank(values, pc.is_nan(values)) if pa.types.is_floating(values.type) else values).cast(pa.string())


def _identify(values: pa.Array) -> pa.Array:
    return values if pa.types.is_integer(values.type) else _as_text(values)


def _numbers(values: pa.Array) -> pa.Array:
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # the direct cast can miss the nearest float
    return finite(values.cast(pa.float64(), safe=False))


def _dates(values: pa.Array) -> pa.Array:
    clock = values.cast(pa.timestamp("ms")) if pa.types.is_date(values.type) else values
    return date_features(_seconds(clock), clock)


def _seconds(values: pa.Array) -> pa.Array:
    ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return pc.divide(_numbers(ticks), float(_TICKS_PER_SECOND[values.type.unit]))
