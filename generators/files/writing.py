"""Writing a source as CSV, ARFF or JSON Lines."""

import re
import tempfile
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import IO

import orjson
import pyarrow as pa
import pyarrow.csv

from ..chunks import Rows, pc
from ..errors import SourceError
from ..sources import Source, open_source
from .columns import map_distinct
from .formulas import escaped
from .storage import create, format_ending, naming_failures

_USE_JSON_LINES = "write JSON Lines (.jsonl) instead"


def write_source(source: Source, path: str | Path) -> None:
    """Write in the format that the path's ending names. The file appears whole or not at all."""
    path = Path(path)
    with naming_failures(path):
        write = _WRITERS.get(format_ending(path))
        if write is None:
            raise SourceError("unknown ending; use .csv, .arff or .jsonl, with or without .gz, .bz2, .xz or .zst")
        if path.exists() and not path.is_file():
            raise SourceError("is a directory" if path.is_dir() else "is not a regular file")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".driftwell-") as folder:
            draft = Path(folder, path.name)
            with create(draft) as file:
                write(source, file)
            if write is not _write_json_lines and not _reads_back(source, draft):
                raise SourceError(f"this format would change the rows of {source.name}; {_USE_JSON_LINES}")
            draft.replace(path)


def _reads_back(source: Source, path: Path) -> bool:
    """Whether a file gives the source's rows. CSV cannot tell the category "1" from 1, and ARFF has no booleans."""
    try:
        copies = _tables(open_source(str(path)))
        copy = next(copies)
        for table in _tables(source):
            while len(copy) < len(table):  # the two need not be cut into the same chunks
                copy = pa.concat_batches([copy, next(copies)])
            if not table.equals(copy[: len(table)]):
                return False
            copy = copy[len(table) :]
        return len(copy) == 0 and next(copies, None) is None
    except SourceError, StopIteration:
        return False


def _tables(source: Source) -> Iterator[pa.RecordBatch]:
    for chunk in source.chunks():
        if not isinstance(chunk, Rows):
            raise SourceError(f"{source.name} holds messages, which need not share columns; {_USE_JSON_LINES}")
        if chunk.keys or chunk.ids:
            raise SourceError(f"{source.name} has keys or ids; {_USE_JSON_LINES}")
        label = "class"
        while label in chunk.features.schema.names:
            label += "_"
        yield chunk.features.append_column(label, chunk.labels)


def _write_csv(source: Source, file: IO[bytes]) -> None:
    for index, table in enumerate(_tables(source)):
        columns = [
            map_distinct(column, escaped, pa.string()) if pa.types.is_string(column.type) else column
            for column in table.columns
        ]
        table, text = pa.record_batch(columns, [*map(escaped, table.schema.names)]), pa.BufferOutputStream()
        pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=index == 0))
        file.write(text.getvalue())


def _write_arff(source: Source, file: IO[bytes]) -> None:
    # The header lists every category, so it takes a pass of its own.
    categories: dict[str, set[str]] = {}
    for table in _tables(source):
        for name, column in zip(table.schema.names, table.columns, strict=True):
            found = _arff_cells(column).unique().drop_null().to_pylist() if _is_nominal(column) else []
            categories.setdefault(name, set()).update(found)
    header = [f"@relation {_arff_quote(Path(source.name).name)}"]
    for name, values in categories.items():
        kind = "{" + ",".join(sorted(values)) + "}" if values else "numeric"
        header.append(f"@attribute {_arff_quote(name)} {kind}")
    file.write("\n".join([*header, "@data\n"]).encode())
    for table in _tables(source):
        lines = pc.binary_join_element_wise(*(_arff_cells(each).fill_null("?") for each in table.columns), ",")
        file.write("\n".join([*lines.to_pylist(), ""]).encode())


def _is_nominal(column: pa.Array) -> bool:
    return column.type not in (pa.float64(), pa.int64())


def _arff_cells(column: pa.Array) -> pa.Array:
    text = column.cast(pa.string())  # the shortest digits that give the same float back
    return map_distinct(text, _arff_quote, pa.string()) if _is_nominal(column) else text


def _arff_quote(text: str) -> str:
    if re.fullmatch(r"[\w.-]+", text):
        return text
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r") + "'"


def _write_json_lines(source: Source, file: IO[bytes]) -> None:
    for chunk in source.chunks():
        messages = chunk.to_messages()
        lines = [
            value if key is None else orjson.dumps({"key": key.decode(), **orjson.loads(value)})
            for key, value in zip_longest(messages.keys or (), messages.values)
        ]
        file.write(b"\n".join([*lines, b""]))


_WRITERS = {
    ".csv": _write_csv,
    ".arff": _write_arff,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
