"""What a user can say about a file, in every format and through a pipe."""

import csv
import gzip
import io
import subprocess

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from driftwell.generators import Rows, Source, SourceError, open_source, write_source
from tests.rig import DRIFTWELL

EXPORT = {
    "txn": ["007", "008"],
    "when": ["2024-03-09T23:30:00-05:00", "2024-03-11T08:00:00-05:00"],
    "zip": [1011, 9700],
    "amount": [12.5, -999.0],
    "verdict": ["ok", "fraud"],
    "shop": ["web", "till"],
    "note": ["a, b", "c"],
}
ROWS = [dict(zip(EXPORT, row, strict=True)) for row in zip(*EXPORT.values(), strict=True)]
ARFF_TYPES = ["string", "date", "numeric", "numeric", "{ok,fraud}", "string", "string"]


def saved_as(form):
    if form == "jsonl":
        return b"".join(orjson.dumps(row) + b"\n" for row in ROWS)
    if form == "parquet":
        moments = pa.array(EXPORT["when"]).cast(pa.timestamp("s", "-05:00"))
        pq.write_table(pa.table(EXPORT | {"when": moments}), sink := io.BytesIO())
        return sink.getvalue()
    csv.writer(text := io.StringIO()).writerows(row.values() for row in ROWS)
    attributes = "".join(f"@attribute {name} {kind}\n" for name, kind in zip(EXPORT, ARFF_TYPES, strict=True))
    header = f"% An export\n{attributes}@data" if form == "arff" else ",".join(EXPORT)
    return f"{header}\n{text.getvalue()}".encode()


@pytest.mark.parametrize("ending", [True, False])
@pytest.mark.parametrize("form", ["csv", "arff", "jsonl", "parquet"])
def test_an_export_is_read_as_it_is(save, form, ending):
    options = {"ignore": "NOTE", "key_column": "shop", "id_column": "txn", "categorical": ["zip"]}
    path = save(saved_as(form), f"export.{form}" if ending else "export")
    (chunk,) = open_source(path, missing=["-999", "-999.0"], **options).chunks()
    first, second = map(orjson.loads, chunk.to_messages().values)
    saturday_night = {"when": 1710045000, "when.month": 3, "when.day": 9, "when.weekday": 6, "when.hour": 23.5}
    assert first == {"x": {**saturday_night, "zip": "1011", "amount": 12.5}, "y": "ok", "id": "007"}
    assert (second["x"]["amount"], chunk.keys) == (None, [b"web", b"till"])


@pytest.mark.parametrize(
    ("content", "flag", "options", "expected"),
    [
        ("a b\n1 x\n", "--separator", {"separator": " "}, {"a": [1], "y": ["x"]}),
        ("a;b\n1,200;x\n", "--decimal", {"decimal": ","}, {"a": [1.2], "y": ["x"]}),
        ("a;b\n1,200;x\n", "--decimal", {"decimal": "."}, {"a": [1200], "y": ["x"]}),
        ("a,b\n01/02/2024,x\n", "--day-first", {"day_first": True}, {"a.month": [2]}),
        ("a,b\n01/02/2024,x\n", "--month-first", {"day_first": False}, {"a.month": [1]}),
        ("red,a\nred,b\n", "--no-header", {"header": False}, {"y": ["a", "b"]}),
        ("red,a\nred,b\n", "--header", {"header": True}, {"red": ["red"], "y": ["b"]}),
        ("Sales\n1,2,x\n3,4,z\n", "--skip-lines 1", {"skip_lines": 1}, {"column1": [1, 3]}),
        ("a,b\n1,é\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, {"y": ["é"]}),
        ("a,b\n1,x\n2,x\n#DIV/0!,x\n", "--missing", {"missing": ["#DIV/0!"]}, {"a": [1, 2, None]}),
        ("a,b\n1,x\n2,x\n2B,x\n", "--categorical", {"categorical": ["a"]}, {"a": ["1", "2", "2B"]}),
        ("a,b,c\n$1.50,1,x\n", "--ignore", {"ignore": ["a"]}, {"b": [1]}),
        ("a,stars\n1,4.5\n", "--categorical", {"categorical": ["stars"]}, {"y": ["4.5"]}),
        ("a,Label,note\n1,x,z\n", "--target", {"target": "label"}, {"y": ["x"]}),
        ("a,kind,id\n" + "".join(f"1,x,t{n}\n" for n in range(300)), "--target", {"target": "kind"}, {"a": [1] * 300}),
    ],
    ids=lambda value: value if str(value).startswith("--") else "",
)
def test_a_doubt_names_the_flag_that_settles_it(read, content, flag, options, expected):
    with pytest.raises(SourceError, match=flag):
        read(content)
    columns = read(content, **options)
    assert {name: columns[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ignore": ["z"]}, "no column 'z' among 'a', 'b'"),
        ({"ignore": ["a"]}, "at least two columns"),
        ({"target": "b", "key_column": "b"}, "'b' is the label"),
        ({"separator": "::"}, "one ASCII character"),
        ({"encoding": "hex"}, "not a known text encoding"),
        ({"format": "xlsx"}, "one of csv"),
    ],
)
def test_a_wrong_option_is_named(read, options, message):
    with pytest.raises(SourceError, match=message):
        read("a,b\n1,x\n", **options)


def test_excels_unicode_text_is_known_by_its_mark(read):
    assert read("a\tb\r\n1\té\r\n".encode("utf-16"), "rows.txt") == {"a": [1], "y": ["é"]}


def test_a_part_of_a_date_does_not_replace_a_column(read):
    assert read("t.hour,t,class\n99,2024-01-31,x\n")["t.hour"] == [99]


def evaluated(*arguments, **options):
    command = [*DRIFTWELL, "evaluate", *map(str, arguments), "--learner", "htnb", "--json"]
    return subprocess.run(command, capture_output=True, check=True, timeout=120, **options)


def test_standard_input_may_be_compressed_and_a_guessed_label_is_told(tmp_path):
    flags = "--ignore", "note", "--key-column", "shop", "--id-column", "txn", "--predictions", tmp_path / "out"
    result = evaluated("-", *flags, input=gzip.compress(saved_as("parquet")))
    assert b"stdin: the label is the last column, 'verdict'" in result.stderr
    predictions = map(orjson.loads, (tmp_path / "out").read_bytes().splitlines())
    assert [(each["key"], each["id"], each["y"]) for each in predictions] == [
        ("web", "007", "ok"),
        ("till", "008", "fraud"),
    ]


def test_a_pipe_is_read_only_as_far_as_it_is_needed():
    with subprocess.Popen(["yes", "1.5,2.5,ok"], stdout=subprocess.PIPE) as endless:
        source = open_source(f"/dev/fd/{endless.stdout.fileno()}", limit=50_000)
        assert [sum(map(len, source.chunks())) for _ in range(2)] == [50_000, 50_000]
        endless.kill()


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.from_regex(r"""[-=+@'";x][-=+@'";\t x]{0,5}x""", fullmatch=True))
def test_written_csv_holds_no_formula_and_reads_back(tmp_path, text):
    rows = Rows(pa.record_batch({text: [text] * 3, "n": [-1.5, 2.5, 0.5]}), pa.array([text] * 3))
    write_source(Source("rows", 3, lambda: iter([rows])), path := tmp_path / "rows.csv")
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(path.read_text()), delimiter=separator) for cell in row]
        assert [cell for cell in cells if cell.startswith(("=", "+", "-", "@", "\t"))] in ([], ["-1.5"])
    assert list(open_source(str(path)).chunks()) == [rows]


@given(
    st.lists(st.tuples(st.none() | st.floats(allow_infinity=False), st.none() | st.text(), st.none() | st.booleans()))
)
def test_messages_are_the_json_of_their_rows(rows):
    kinds = {'a"': pa.float64(), "b": pa.string(), "c": pa.bool_()}
    xs = [dict(zip(kinds, row, strict=True)) for row in rows]
    features = pa.RecordBatch.from_pylist(xs, pa.schema(kinds))
    messages = Rows(features, features["b"], ids=list(range(len(xs)))).to_messages()
    assert messages.values == [orjson.dumps({"x": x, "y": x["b"], "id": row}) for row, x in enumerate(xs)]
