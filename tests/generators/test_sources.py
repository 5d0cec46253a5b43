import gzip
from pathlib import Path

import pytest

from driftwell.generators import SourceError, open_source, write_source
from tests.shared_data import DATA, needs_data


def values(source):
    return [value for chunk in source.chunks() for value in chunk.to_messages().values]


def test_a_seed_fixes_the_rows_and_a_limit_cuts_them():
    source = open_source("sea1-gradual", limit=10_001)
    assert source.rows == len(values(source)) == 10_001
    assert values(source)[:5] == values(open_source("SEA1-gradual", limit=5))
    assert values(source)[:5] != values(open_source("sea1-gradual", limit=5, seed=2))


def test_what_cannot_be_read_is_refused_on_opening(tmp_path, save):
    for name, message in [
        ("sine1-abrubt", "did you mean sine1-abrupt"),
        (str(tmp_path / "absent.csv"), "absent.csv: no such file"),
        (str(tmp_path), "is a directory"),
        (save("", "a.csv"), "is empty"),
        (save(gzip.compress(b""), "a.csv.gz"), "holds no rows"),
        (save("a,b\n1,x\n", "a.parquet"), "damaged"),
    ]:
        with pytest.raises(SourceError, match=message):
            open_source(name)


def test_an_unknown_target_lists_the_columns(read):
    with pytest.raises(SourceError, match="no column 'c' among 'a', 'b'"):
        read("a,b\n1,x\n", target="c")


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zst"])
def test_a_truncated_archive_is_refused(tmp_path, ending):
    path = tmp_path / f"rows.csv.{ending}"
    write_source(open_source("sea1-abrupt", limit=500), path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(SourceError, match="cut short"):
        open_source(str(path))


@pytest.mark.parametrize("name", ["agr1-abrupt", "sta1-abrupt"])
@pytest.mark.parametrize("ending", ["csv", "arff", "jsonl", "CSV.GZ", "arff.zst", "jsonl.bz2", "csv.xz"])
def test_a_written_stream_reads_back_exactly(tmp_path, name, ending):
    source, path = open_source(name, limit=10_050 if ending == "csv" else 300), tmp_path / f"rows.{ending}"
    write_source(source, path)
    assert values(open_source(str(path))) == values(source)
    assert list(tmp_path.iterdir()) == [path]


def test_keys_are_written_too(tmp_path, save):
    path = save('{"key":"shop","x":[1],"y":2}\n', "in.jsonl")
    write_source(open_source(path), tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == Path(path).read_text()


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.xlsx", "unknown ending"), ("absent/out.csv", "No such file"), ("out.arff", "would change")],
)
def test_a_failed_write_leaves_nothing(tmp_path, save, name, message):
    source = open_source(save("a,b\n1,true\n"))
    with pytest.raises(SourceError, match=message):
        write_source(source, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


@needs_data
@pytest.mark.parametrize(
    ("name", "rows", "features", "classes"),
    [
        ("real/kddcup.data_10_percent.gz", 494_021, 41, 23),
        ("real/powersupply.csv.gz", 29_928, 2, 24),
        ("real/electricity.arff.gz", 45_312, 8, 2),
        ("real/weather.csv.gz", 18_159, 8, 2),
        ("real/covertype.csv.gz", 100_000, 54, 7),
        ("real/airlines.arff.gz", 53_938, 7, 2),
        ("real/outdoor.csv.gz", 4000, 21, 40),
        ("paper-streams/agr2-gradual.arff.gz", 120_000, 9, 2),
        ("paper-streams/sea1-abrupt.arff.gz", 100_000, 3, 2),
        ("paper-streams/sine1-abrupt.arff.gz", 60_000, 4, 2),
        ("paper-streams/sta2-gradual.arff.gz", 80_000, 3, 2),
        ("file-samples/australian-sparse.arff", 85, 14, 2),
        ("file-samples/iris.arff", 150, 4, 3),
        ("file-samples/labor.arff", 57, 16, 2),
        ("file-samples/scipy-quoted_nominal_spaces.arff", 6, 1, 2),
        ("file-samples/scipy-test7.arff", 6, 20, 3),
        ("file-samples/vote.arff", 435, 16, 2),
        ("file-samples/weather.numeric.arff", 14, 4, 2),
    ],
)
def test_public_files_read_with_no_options(name, rows, features, classes):
    labels, widths = [], set()
    for chunk in open_source(str(DATA / name)).chunks():
        labels += chunk.labels.to_pylist()
        widths.add(chunk.features.num_columns)
    assert (len(labels), widths, len(set(labels) - {None})) == (rows, {features}, classes)
