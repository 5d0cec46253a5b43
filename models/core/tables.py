"""Arrays, data frames and lists of rows, as Python's users hand them over, turned into batches."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InvalidInputError
from .arrays import Array
from .batch import Batch, Categories, flatten, from_columns, from_matrix, from_records, plain_label

_FEW = 4_096  # integer labels within this range are their own indices


class Table(NamedTuple):
    """The rows of an array, a data frame or a list. Without a width they are records, which name their own features."""

    rows: Any  # a matrix, a Narwhals frame or a list
    width: int | None = None
    names: list[str] | None = None  # a frame's

    @classmethod
    def of(cls, xs: Any) -> Table:
        if hasattr(xs, "toarray"):
            raise InvalidInputError("sparse matrices are not supported; call .toarray() first")
        if hasattr(xs, "columns"):
            import narwhals

            frame = narwhals.from_native(xs, eager_only=True)
            return cls(frame, len(frame.columns), [*map(str, frame.columns)])
        if hasattr(xs, "__array__"):
            xs = np.asarray(xs)
            if xs.dtype.kind == "c":
                raise InvalidInputError("Complex data not supported")
            if xs.ndim == 2:
                return cls(xs if xs.dtype.kind in "fiu" else xs.tolist(), xs.shape[1])
            if xs.ndim == 1 and len(xs) and xs.dtype != object:
                raise InvalidInputError("expected rows of features, got one dimension. Reshape your data")
            xs = xs.tolist()
        if isinstance(xs, dict):
            raise InvalidInputError("expected rows of features, got one dict; put it in a list")
        rows = list(xs)
        widths = {len(row) if isinstance(row, list | tuple | np.ndarray) else None for row in rows}
        return cls(rows, widths.pop() if len(widths) == 1 else None)

    @property
    def own_names(self) -> list[str]:
        return self.names or positional_names(self.width or 0)

    def batch(self, ys: Any, names: list[str]) -> Batch:
        """The rows as a batch, with the columns under `names`. `ys` is None if no row has a label."""
        labels = Categories(np.full(len(self.rows), -1), []) if ys is None else _labels(ys)
        if len(self.rows) != len(labels.indices):
            raise InvalidInputError(f"got {len(self.rows)} rows but {len(labels.indices)} labels")
        rows = self.rows
        if isinstance(rows, np.ndarray):
            return from_matrix(rows, labels, names)
        if self.names is not None:
            columns = [_column(series) for series in rows.iter_columns()]
            plain = {name: column for name, column in zip(names, columns, strict=True) if not isinstance(column, list)}
            if len(plain) == len(columns):
                return from_columns(plain, labels)
            rows = zip(*map(_listed, columns), strict=True)
        if self.width is not None:
            rows = (dict(zip(names, row, strict=True)) for row in rows)
        return from_records(list(rows), _listed(labels))

    def features_of(self, rows: list[int], names: list[str]) -> list[dict[str, Any]]:
        """Some rows as flat dicts. Of a table with columns, only the texts."""
        if self.width is None:
            return [flatten(self.rows[row]) for row in rows]
        values = (self.rows[row] if self.names is None else self.rows.row(row) for row in rows)
        return [
            {name: value for name, value in zip(names, row, strict=True) if isinstance(value, str)} for row in values
        ]


def positional_names(width: int) -> list[str]:
    """The feature names of a list's items: "0", "1" and so on."""
    return [*map(str, range(width))]


def _labels(ys: Any) -> Categories:
    if hasattr(ys, "columns"):
        ys = ys.to_numpy()
    elif hasattr(ys, "to_list"):
        import narwhals

        series = narwhals.from_native(ys, series_only=True)
        ys = series.to_numpy() if series.dtype.is_integer() and not series.null_count() else _values(series)
    if hasattr(ys, "__array__"):
        ys = _one_dimensional(np.asarray(ys))
        if ys.dtype.kind in "iu" and len(ys) and 0 <= ys.min() <= ys.max() < _FEW:
            return Categories(ys, range(int(ys.max()) + 1))
        ys = ys.tolist()
    ys = list(ys)
    if not set(map(type, ys)) <= {str, int, bool, type(None)}:
        ys = [*map(plain_label, ys)]
    return Categories(np.arange(len(ys)), ys)


def _one_dimensional(ys: Array) -> Array:
    if ys.ndim == 2 and ys.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning

        warnings.warn("A column-vector y was passed when a 1d array was expected", DataConversionWarning, stacklevel=6)
        return ys[:, 0]
    if ys.ndim != 1:
        raise InvalidInputError(f"y should be a 1d array, got one of shape {ys.shape}")
    return ys


def _values(series: Any) -> list[Any]:
    """A series as a list, with None for whatever the frame's library counts as missing."""
    values = series.to_list()
    for row in series.is_null().arg_true().to_list():
        values[row] = None
    return values


def _column(series: Any) -> Array | Categories | list[Any]:
    """A series as numbers, as categories, or else as a list of mixed or nested values."""
    import narwhals

    if series.dtype.is_numeric():
        return series.cast(narwhals.Float64).to_numpy()
    values = _values(series)
    if series.dtype in (narwhals.Datetime, narwhals.Date):
        values = [value and value.isoformat() for value in values]
    if not set(map(type, values)) <= {str, bool, type(None)}:
        if series.dtype not in (narwhals.Categorical, narwhals.Enum):
            return values
        values = [None if value is None else _category(value) for value in values]
    distinct = [value for value in dict.fromkeys(values) if value is not None]
    indices = {value: index for index, value in enumerate(distinct)} | {None: -1}
    return Categories(np.fromiter(map(indices.__getitem__, values), np.int64, len(values)), distinct)


def _category(value: Any) -> str:
    """A declared category as text. 7 and 7.0 are the same, since pandas gives floats once a value is missing."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _listed(column: Array | Categories | list[Any]) -> Sequence[Any]:
    if isinstance(column, Categories):
        return np.fromiter([*column.values, None], object)[column.indices].tolist()
    return column if isinstance(column, list) else column.tolist()
