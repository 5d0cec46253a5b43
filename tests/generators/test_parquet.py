import gzip
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftwell.generators import SourceError, open_source


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(("name", "pack"), [("a.parquet", bytes), ("a.parquet.gz", gzip.compress)])
def test_columns_become_numbers_and_categories(read, name, pack):
    content = parquet(
        count=[1, None],
        share=[float("nan"), 0.5],
        price=[Decimal("0.1"), None],
        day=[date(1970, 1, 2), None],
        moment=[datetime(1970, 1, 1, 0, 30), None],
        user=[{"land": "NL", "new": True}, None],
        label=pa.array(["a", "b"]).dictionary_encode(),
        __index_level_0__=[7, 9],
    )
    assert read(pack(content), name) == {
        "count": [1.0, None],
        "share": [None, 0.5],
        "price": [0.1, None],
        "day": [86_400.0, None],
        **{"day.month": [1, None], "day.day": [2, None], "day.weekday": [5, None], "day.hour": [0, None]},
        "moment": [1800.0, None],
        **{"moment.month": [1, None], "moment.day": [1, None], "moment.weekday": [4, None], "moment.hour": [0.5, None]},
        "user.land": ["NL", None],
        "user.new": [True, None],
        "y": ["a", "b"],
    }


def test_the_number_of_rows_is_known_before_reading(save):
    assert open_source(save(parquet(a=[1, 2, 3], b=[0.0, 1.0, 0.0]), "a.parquet")).rows == 3


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": [1.0, float("inf")], "b": [0, 1]}, "row 2, column 'a': inf is infinite"),
        ({"a": [1], "b": [0.5]}, "looks continuous"),
        ({"a": [[1]], "b": [0]}, "column 'a' holds list"),
    ],
)
def test_a_fault_is_named(read, columns, message):
    with pytest.raises(SourceError, match=message):
        read(parquet(**columns), "a.parquet")
