"""Batches: rows with any features, as flat arrays that are built once for all the models that share them.

Names, categories and labels become tokens: 52-bit hashes that are the same in every process. A model can
then look them up inside a kernel, and never stores a category's text. Free text also gives a cell for each
word, and a date gives five numbers.
"""

import hashlib
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..errors import InvalidInputError
from .arrays import F64, I64, Array
from .dates import DATE_PARTS, date_numbers
from .jit import kernel
from .limits import MAX_FEATURES, MAX_FREE_TEXT_LENGTH, MAX_NESTING, MAX_TEXT_LENGTH
from .text import Category, Text, is_text, split_words

Label = str | int | bool
INTEGER_LABELS = range(-(2**63), 2**64)  # what orjson can write
INTEGER_LABEL_ERROR = "y: an integer label must fit in 64 bits"
UNLABELLED = 0
CATEGORICAL = 1  # the lowest bit of a feature's token
WORD = 1 << 54  # with CATEGORICAL, marks one word of a text. A row's words are its last cells, by feature and in order


class Cells(NamedTuple):
    """The features and labels of a batch. A cell is one feature of one row."""

    starts: I64  # row r has the cells starts[r] to starts[r + 1]
    features: I64  # the token of each cell's name and kind
    values: F64  # its number or its category's token; NaN if missing
    labels: I64  # each row's label token, or UNLABELLED


class Batch(NamedTuple):
    """Rows for a learner, with the text behind the tokens of their names and labels."""

    cells: Cells
    names: dict[int, str]  # by token, without the CATEGORICAL bit
    labels: dict[int, Label]  # by token
    invalid: dict[int, str]  # the rows that no model may be given, and why

    @property
    def size(self) -> int:
        return len(self.cells.labels)


class Categories(NamedTuple):
    """A column of text or booleans, as indices into its distinct values. An index of -1 is missing."""

    indices: Array
    values: Sequence[Any]


_LARGEST = sys.float_info.max
_TOO_LONG, _TEXT_TOO_LONG = -2, -4  # in place of a token
IS_TEXT, IS_DATE = 1 << 60, 1 << 61  # marks on a value's token
_TOO_WIDE = f"x: more than {MAX_FEATURES:,} features"
_LONG_NAME = f"x: a name is longer than {MAX_TEXT_LENGTH:,} characters"
NUMBER, CATEGORY, OTHER = range(3)  # None counts as a number, and becomes NaN


def _hash(value: Label) -> int:
    digest = hashlib.blake2b(ascii(value).encode(), digest_size=7).digest()
    return (int.from_bytes(digest) >> 5 or 1) << 1


_cached_hash = lru_cache(maxsize=8192, typed=True)(_hash)


def token_of(value: Label) -> int:
    """The hash that stands for a name, a category or a label. Its lowest bit is 0."""
    if isinstance(value, str):
        return _TOO_LONG if len(value) > MAX_TEXT_LENGTH else _cached_hash(str(value))
    return _cached_hash(value)


def marked_token_of(value: str | bool) -> int:
    """The token of a feature's value, with IS_TEXT or IS_DATE set if it gives further cells."""
    if isinstance(value, str) and len(value) > MAX_TEXT_LENGTH:
        if not is_text(value):
            return _TOO_LONG
        return _hash(str(value)) | IS_TEXT if len(value) <= MAX_FREE_TEXT_LENGTH else _TEXT_TOO_LONG
    return _marked_token_of_short(value)


@lru_cache(maxsize=32_768, typed=True)
def _marked_token_of_short(value: str | bool) -> int:
    if isinstance(value, bool):
        return _hash(value)
    if not isinstance(value, Category | Text) and date_numbers(value):
        return IS_DATE
    return _hash(str(value)) | IS_TEXT * is_text(value)


def _kind(cls: type) -> int:
    if issubclass(cls, str | bool):
        return CATEGORY
    return NUMBER if issubclass(cls, int | float | np.integer | np.floating | None) else OTHER


class _CachedMap(dict[Any, int]):
    """Applies a function to many items, and calls it only once for each distinct one."""

    def __init__(self, function: Callable[[Any], int]) -> None:
        self._function = function

    def __missing__(self, item: Any) -> int:
        self[item] = result = self._function(item)
        return result

    def of(self, items: Sequence[Any], rows: int = 1) -> Array:
        """The function's result for each item. It is quickest if the items are `rows` repetitions of one sequence."""
        first = list(items[: len(items) // rows]) if rows > 1 else None
        if first and first * rows == items:
            return np.tile(self.of(first), rows)
        return np.fromiter(map(self.__getitem__, items), np.int64, len(items))


KINDS = _CachedMap(_kind)
_JSON_NAMES = {list: "a list", dict: "an object", float: "a number with a fraction", type(None): "null"}
_JSON_NAMES |= {str: "a string", int: "a number", bool: "a boolean"}


def describe(value: object) -> str:
    """Name a value's type in JSON's words, for an error message."""
    return _JSON_NAMES.get(type(value)) or f"a {type(value).__name__}"


def flatten(x: object) -> dict[str, Any]:
    """Give nested objects and lists dotted names: `{"a": {"b": [7]}}` becomes `{"a.b.0": 7}`."""
    if not isinstance(x, dict | list | tuple | np.ndarray):
        raise InvalidInputError(f"x: expected an object or a list of numbers, got {describe(x)}")
    flat: dict[str, Any] = {}
    pending: list[tuple[str, Any, int]] = [("", x, 1)]
    for prefix, container, depth in pending:
        if depth > MAX_NESTING:
            raise InvalidInputError(f"x: nested more than {MAX_NESTING} deep")
        if len(flat) + len(pending) + len(container) > 2 * MAX_FEATURES:
            raise InvalidInputError(_TOO_WIDE)
        for part, value in container.items() if isinstance(container, dict) else enumerate(container):
            name = f"{prefix}{part}"
            if len(name) > MAX_TEXT_LENGTH:
                raise InvalidInputError(_LONG_NAME)
            if isinstance(value, dict | list | tuple | np.ndarray):
                pending.append((f"{name}.", value, depth + 1))
            elif name in flat:
                raise InvalidInputError(f"x.{name}: given twice")
            elif isinstance(value, np.bool_):
                flat[name] = bool(value)
            elif isinstance(value, date):
                flat[name] = value.isoformat() if value == value else None  # pandas' NaT is missing
            elif isinstance(value, Decimal):
                flat[name] = float(value) if not value.is_nan() else None
            elif _is_pandas_na(value):
                flat[name] = None
            elif KINDS[type(value)] == OTHER:
                raise InvalidInputError(f"x.{name}: expected a number, text or boolean, got {describe(value)}")
            else:
                flat[name] = value
    return flat


def from_records(xs: Sequence[Any], ys: Sequence[Any]) -> Batch:
    """Build a batch from each row's features (a dict or a list) and its label (or None)."""
    invalid: dict[int, str] = {}
    xs = list(xs)

    def flatten_rows(rows: Iterable[int]) -> None:
        for row in rows:
            try:
                xs[row] = flatten(xs[row])
            except InvalidInputError as error:
                xs[row], invalid[row] = {}, str(error)

    # Flat rows are the rule, so each pass over the cells is a builtin's; only odd rows meet a Python loop.
    if set(map(type, xs)) != {dict}:
        flatten_rows(row for row, x in enumerate(xs) if type(x) is not dict)
    while True:
        starts = np.zeros(len(xs) + 1, np.int64)
        np.fromiter(map(len, xs), np.int64, len(xs)).cumsum(out=starts[1:])
        values = list(chain.from_iterable(map(dict.values, xs)))
        kinds = KINDS.of(list(map(type, values)), len(xs))
        if kinds.max(initial=0) < OTHER:
            break
        flatten_rows(np.unique(_rows_of(starts, kinds == OTHER)).tolist())

    is_category = kinds == CATEGORY
    objects = np.fromiter(values, object, len(values))
    strings = objects[is_category]
    marked = np.fromiter(map(marked_token_of, strings.tolist()), np.int64, len(strings))
    objects[is_category] = 0.0
    try:
        numbers = objects.astype(np.float64)
    except OverflowError:
        numbers = np.array([np.inf if abs(value or 0) > _LARGEST else value for value in objects], float)
    numbers[is_category] = _unmarked(marked)

    name_tokens = _CachedMap(lambda name: token_of(str(name)))
    features = name_tokens.of(list(chain.from_iterable(xs)), len(xs))
    features |= is_category

    labels, label_values = _label_tokens(ys, invalid)
    by_token = {token: str(name) for name, token in name_tokens.items()}
    batch = _checked(Batch(Cells(starts, features, numbers, labels), by_token, label_values, invalid))
    if marked.max(initial=0) < IS_TEXT:
        return batch
    return _expanded(batch, np.flatnonzero(is_category), marked, strings)


def from_columns(columns: dict[str, Array | Categories], labels: Categories) -> Batch:
    """Build a batch from whole columns. It equals `from_records` of the same rows."""
    values, special = np.empty((len(columns), len(labels.indices))), []
    for position, column in enumerate(columns.values()):
        if isinstance(column, Categories):
            marked = np.array([*map(marked_token_of, column.values), 0])
            if marked.max() >= IS_TEXT:
                cells = position + len(columns) * np.arange(len(column.indices))
                special.append((cells, marked[column.indices], np.array([*column.values, ""], object)[column.indices]))
            column = np.append(_unmarked(marked[:-1]), np.nan)[column.indices]
        values[position] = column
    categorical = [isinstance(column, Categories) for column in columns.values()]
    batch = _from_table(values.T, list(columns), categorical, labels)
    return _expanded(batch, *map(np.concatenate, zip(*special, strict=True))) if special else batch


def _unmarked(tokens: Array) -> Array:
    return np.where(tokens > 0, tokens & IS_TEXT - 1, tokens)


def _expanded(batch: Batch, cells: Array, marked: Array, strings: Array) -> Batch:
    """Add the further cells of the dates and texts among some cells, given their marked tokens and their values."""
    (starts, features, values, labels), names = batch.cells, batch.names
    valid = features[cells] >= 0
    is_date, is_free_text = valid & (marked == IS_DATE), valid & (marked >> 60 == 1)
    row_of = np.repeat(np.arange(batch.size), np.diff(starts))
    added = []  # the arguments of `_append_cells`
    for token in np.unique(features[cells[is_date]]).tolist():
        chosen = is_date & (features[cells] == token)
        own, (seconds, *parts) = cells[chosen], np.array([*map(date_numbers, strings[chosen].tolist())]).T
        features[own], values[own] = token & ~CATEGORICAL, seconds
        for part, numbers in zip(DATE_PARTS, parts, strict=True):
            name = f"{names[token & ~CATEGORICAL]}.{part}"
            names[_cached_hash(name)] = name
            added.append((row_of[own], _cached_hash(name), np.arange(len(own) + 1), numbers))
    for token in np.unique(features[cells[is_free_text]]).tolist():
        chosen = is_free_text & (features[cells] == token)
        names[token & ~CATEGORICAL | WORD] = names[token & ~CATEGORICAL]
        added.append((row_of[cells[chosen]], token | WORD, *split_words(strings[chosen].tolist())))

    counts = np.diff(starts)
    totals = counts.copy()
    for rows, _, bounds, _ in added:
        np.add.at(totals, rows, np.diff(bounds))
    wide = Cells(np.append(0, totals.cumsum()), np.empty(totals.sum(), np.int64), np.empty(totals.sum()), labels)
    places = np.arange(len(features)) + (wide.starts - starts)[row_of]
    wide.features[places], wide.values[places] = features, values
    ends = wide.starts[:-1] + counts
    for rows, token, bounds, numbers in added:
        _append_cells(wide, ends, rows, token, bounds, np.ascontiguousarray(numbers))
    return batch._replace(cells=wide)


@kernel
def _append_cells(cells: Cells, ends: Array, rows: Array, token: int, bounds: Array, values: Array) -> None:
    """Give `rows[i]` the values from `bounds[i]` to `bounds[i + 1]`, at its end so far."""
    for index, row in enumerate(rows):
        for value in values[bounds[index] : bounds[index + 1]]:
            cells.features[ends[row]], cells.values[ends[row]] = token, value
            ends[row] += 1


def from_matrix(matrix: Array, ys: Sequence[Any] | Categories, names: Sequence[str] | None = None) -> Batch:
    """Build a batch from a table of numbers. Without `names`, its columns are named as a list's items are."""
    labels = ys if isinstance(ys, Categories) else Categories(np.arange(len(ys)), ys)
    names = names or [*map(str, range(matrix.shape[1]))]
    return _from_table(matrix, names, [False] * len(names), labels)


def _from_table(values: Array, names: Sequence[str], categorical: list[bool], labels: Categories) -> Batch:
    size, invalid, problems = len(labels.indices), {}, {}
    tokens, label_values = _label_tokens([*labels.values, None], problems)
    for index, reason in problems.items():
        invalid |= dict.fromkeys(np.flatnonzero(labels.indices == index).tolist(), reason)
    features = np.array([*map(token_of, names)], np.int64)
    cells = Cells(
        np.arange(size + 1) * len(names),
        np.tile(features | np.array(categorical, bool), size),
        np.require(values, np.float64, ["C", "A", "W", "E"]).ravel(),
        tokens[labels.indices],
    )
    return _checked(Batch(cells, dict(zip(features.tolist(), names, strict=True)), label_values, invalid))


def concatenate(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    starts, rows, cells = [np.zeros(1, np.int64)], 0, 0
    names, labels, invalid = {}, {}, {}
    for batch in batches:
        starts.append(batch.cells.starts[1:] + cells)
        names |= batch.names
        labels |= batch.labels
        invalid |= {rows + row: reason for row, reason in batch.invalid.items()}
        rows, cells = rows + batch.size, cells + len(batch.cells.values)
    _, *columns = zip(*(batch.cells for batch in batches), strict=True)
    return Batch(Cells(np.concatenate(starts), *map(np.concatenate, columns)), names, labels, invalid)


def _label_token(y: Label | None) -> int:
    return UNLABELLED if y is None else token_of(y)


def _label_tokens(ys: Sequence[Any], invalid: dict[int, str]) -> tuple[Array, dict[int, Label]]:
    types = set(map(type, ys)) - {type(None)}
    if not types <= {str, int, bool}:
        ys = [_checked_label(y, row, invalid) for row, y in enumerate(ys)]
        types = {int, bool}
    # A dict takes True for 1, so tell them apart where both may occur.
    if {int, bool} <= types:
        tokens = np.array([*map(_label_token, ys)], np.int64)
        values = dict(zip(tokens.tolist(), ys, strict=True))
    else:
        known = _CachedMap(_label_token)
        tokens = known.of(ys)
        values = {token: y for y, token in known.items()}
    if _TOO_LONG in values:
        for row in np.flatnonzero(tokens == _TOO_LONG).tolist():
            invalid.setdefault(row, f"y: longer than {MAX_TEXT_LENGTH:,} characters")
    for token, label in list(values.items()):
        if type(label) is int and label not in INTEGER_LABELS:
            del values[token]
            for row in np.flatnonzero(tokens == token).tolist():
                invalid.setdefault(row, INTEGER_LABEL_ERROR)
                tokens[row] = UNLABELLED
    return tokens, values


def plain_label(y: Any) -> Any:
    """A label as a Python value, or None if it is missing. JSON and pandas turn integers into floats."""
    y = y.item() if isinstance(y, np.generic) else y
    if not isinstance(y, float | Decimal):
        return None if _is_pandas_na(y) else y
    if y != y:
        return None
    if not math.isfinite(y) or y != int(y):
        raise InvalidInputError(f"y: {y} looks continuous; a label is a string, an integer or a boolean")
    return int(y)


def _is_pandas_na(value: object) -> bool:
    return type(value).__name__ in ("NAType", "NaTType")  # by name, so that pandas is not imported


def _checked_label(y: object, row: int, invalid: dict[int, str]) -> Label | None:
    with suppress(InvalidInputError):
        y = plain_label(y)
    if y is None or isinstance(y, str | int):
        return y
    invalid.setdefault(row, f"y: expected a string, integer or boolean, got {describe(y)}")
    return None


def _rows_of(starts: Array, cell_mask: Array) -> Array:
    return np.searchsorted(starts, np.flatnonzero(cell_mask), side="right") - 1


@kernel
def first_bad_cell(features: Array, values: Array, start: int, stop: int) -> int:
    """The first cell with an overlong name or text, or an infinite number; `stop` if there is none."""
    for cell in range(max(start, 0), stop):
        feature, value = features[cell], values[cell]
        if feature < 0 or np.isinf(value) or (value < 0 and feature & CATEGORICAL):
            return cell
    return stop


def _checked(batch: Batch) -> Batch:
    """Mark the rows that have too many features, an overlong text or an infinite number."""
    starts, features, values, _ = batch.cells
    if len(features) > MAX_FEATURES:
        for row in np.flatnonzero(np.diff(starts) > MAX_FEATURES).tolist():
            batch.invalid.setdefault(row, _TOO_WIDE)
    cell = first_bad_cell(features, values, 0, len(features))
    while cell < len(features):
        row = int(np.searchsorted(starts, cell, side="right")) - 1
        limit = MAX_FREE_TEXT_LENGTH if values[cell] == _TEXT_TOO_LONG else MAX_TEXT_LENGTH
        problem = "infinite" if np.isinf(values[cell]) else f"longer than {limit:,} characters"
        reason = f"x.{batch.names[int(features[cell]) & ~CATEGORICAL]}: {problem}"
        batch.invalid.setdefault(row, _LONG_NAME if features[cell] < 0 else reason)
        cell = first_bad_cell(features, values, int(starts[row + 1]), len(features))
    return batch
