"""Files that other tools read, and that were once refused or silently misread."""

import io
from datetime import UTC, datetime
from uuid import UUID

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftwell.generators import SourceError, logs, open_source
from driftwell.generators.files.options import ReadOptions
from driftwell.generators.files.reading import DataFile


def lines(*records):
    return b"\n".join(map(orjson.dumps, records))


def messages(path, **options):
    return [orjson.loads(value) for chunk in open_source(path, **options).chunks() for value in chunk.values]


def parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def test_zero_padded_codes_are_categories(read):
    found = read("zip,price,count,label\n93088,01.5,0,1\n01234,2,10,01\n?,3,200,001\n")
    assert found == {
        "zip": ["93088", "01234", None],
        "price": [1.5, 2, 3],
        "count": [0, 10, 200],
        "y": ["1", "01", "001"],
    }


def test_padded_codes_stay_text_where_json_quotes_all_numbers(save):
    path = save(lines({"zip": "01234", "price": "1.5", "label": "a"}), "rows.jsonl")
    assert messages(path) == [{"x": {"zip": "01234", "price": 1.5}, "y": "a"}]


def test_a_padded_label_after_the_sample_does_not_merge_with_another(read):
    with pytest.raises(SourceError, match=r"line 6002.*'01' has a zero in front"):
        read("a,label\n" + "1.5,1\n2.5,2\n" * 3000 + "1.5,01\n")


@pytest.mark.parametrize("header", ["label,a,b", "Target,a,b", "class,a,b"])
def test_a_column_named_as_a_label_is_taken_wherever_it_is(read, save, tmp_path, header):
    assert read(f"{header}\n1,1.2,0.46\n0,-0.8,0.14\n") == {"a": [1.2, -0.8], "b": [0.46, 0.14], "y": [1, 0]}
    note = DataFile(tmp_path / "rows.csv", ReadOptions()).label_note
    assert note == f"the label is the column {header.split(',')[0]!r}; --target names another"
    record = dict(zip(header.split(","), [1, 1.2, 0.46], strict=True))
    assert messages(save(lines(record), "rows.jsonl")) == [{"x": {"a": 1.2, "b": 0.46}, "y": 1}]


@pytest.mark.parametrize("header", ["class,age,survived", "label,target,survived"])
def test_a_label_that_could_be_either_of_two_columns_is_not_guessed(read, header):
    with pytest.raises(SourceError, match="the label may be"):
        read(f"{header}\n1,30,0\n3,22,1\n")


@pytest.mark.parametrize(
    "records",
    [
        [{"id": 1, "source": "web", "x": {"a": 1}}, {"id": 1, "y": "ok"}],
        [{"id": 1, "x": {"a": 1}, "source": "web"}, {"id": 1, "y": "ok"}],
        [{"source": "web", "x": [1, 2]}],
    ],
)
def test_messages_with_a_further_field_are_still_messages(save, records):
    assert messages(save(lines(*records), "rows.jsonl")) == records


def test_a_flat_row_may_have_a_nested_feature_named_x_but_no_nested_label(save):
    assert messages(save(lines({"label": "ok", "x": {"a": 1}}), "rows.jsonl")) == [{"x": {"x": {"a": 1}}, "y": "ok"}]
    with pytest.raises(SourceError, match="'features', is nested"):
        open_source(save(lines({"a": 1, "features": {"b": 1}}), "rows.jsonl"))


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16)])
def test_a_uuid_in_parquet_is_its_text(read, save, kind):
    content = parquet({"card": pa.array([UUID(int=7).bytes, None], kind), "a": [1, 2], "label": [0, 1]})
    assert read(content, "rows.parquet", missing="-")["card"] == [str(UUID(int=7)), None]
    assert next(open_source(save(content, "rows.parquet"), id_column="card").chunks()).ids == [str(UUID(int=7)), None]


def test_int96_dates_keep_their_century(read):
    dates = [datetime(9999, 12, 31, tzinfo=UTC), datetime(1500, 1, 1, tzinfo=UTC)]
    content = parquet({"t": dates, "label": [0, 1]}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(content, "rows.parquet")["t"] == [date.timestamp() for date in dates]


@pytest.mark.parametrize("mark", ["\t", " ", "   ", " \t"])
@pytest.mark.parametrize(
    "rows", [["1.5|'big shop'|a", "?|web|b"], ["{0 1.5|1 'big shop'}", "{0 ?|1 web|2 b} % sparse"]]
)
def test_arff_may_be_separated_by_tabs_or_spaces(read, mark, rows):
    header = ["@attribute n numeric", "@attribute shop {'big shop'|web}", "@attribute class {a|b}", "@data"]
    content = "\n".join([*header, *rows]).replace("|", mark)
    assert read(content, "rows.arff") == {"n": [1.5, None], "shop": ["big shop", "web"], "y": ["a", "b"]}


@pytest.mark.parametrize(
    ("pattern", "time", "utc_hour", "hour"),
    [
        ("HH:mm z", "12:30 UTC", 12, 12.5),
        ("HH:mm zzz", "12:30 PST", 20, 12.5),
        ("HH:mm z", "12:30 GMT+02:00", 10, 12.5),
        ("hh:mm", "00:30", 0, 0.5),
        ("hh:mm", "13:30", 13, 13.5),
        ("hh:mm a", "00:30 PM", 12, 12.5),
        ("hh:mm a", "12:30 AM", 0, 0.5),
    ],
)
def test_arff_dates_take_zones_and_hour_zero(read, pattern, time, utc_hour, hour):
    content = f"@attribute t date 'yyyy-MM-dd {pattern}'\n@attribute class {{a}}\n@data\n'2024-03-01 {time}',a\n"
    found = read(content, "rows.arff")
    assert (found["t"], found["t.hour"]) == ([datetime(2024, 3, 1, utc_hour, 30, tzinfo=UTC).timestamp()], [hour])


def test_kdds_features_have_their_usual_names(tmp_path, monkeypatch):
    (tmp_path / "kdd").write_text(f"0,tcp,http,SF,181,5450,{'0,' * 35}normal.\n" * 3)
    monkeypatch.setattr(logs, "fetch_log", lambda _: tmp_path / "kdd")
    chunk = next(logs.open_log("kddcup99", ReadOptions()).chunks())
    assert (chunk.features["service"][0].as_py(), chunk.features["dst_bytes"][0].as_py()) == ("http", 5450)
    assert chunk.features.schema.names[-1] == "dst_host_srv_rerror_rate"
