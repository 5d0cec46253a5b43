import pytest

from driftwell.generators import SourceError

HEADER = """% a comment
@RELATION 'a test'
@ATTRIBUTE 'the size' REAL % in metres
@attribute day{1, 2}
@attribute note string
@attribute class {'no, never', 'it\\'s', '?'}
@DATA
"""


def test_quotes_comments_and_missing_values(read):
    rows = "1.5, 2, \"50% off\", 'no, never' % why\n\n% skip\n?,?,' a ','it\\'s',\n'3',1,?,'?'\n"
    assert read(HEADER + rows, "a.ARFF") == {
        "the size": [1.5, None, 3.0],
        "day": ["2", None, "1"],
        "note": ["50% off", " a ", None],
        "y": ["no, never", "it's", "?"],
    }


def test_sparse_rows_leave_out_zeros_and_first_values(read):
    assert read(HEADER + "{0 2.5, 2 'a, {b}', 3 '?'}\n{}\n", "a.arff") == {
        "the size": [2.5, 0.0],
        "day": ["1", "1"],
        "note": ["a, {b}", None],
        "y": ["?", "no, never"],
    }


def test_a_sparse_file_may_put_its_only_nominal_attribute_first(read):
    text = "@attribute c {1,-1}\n@attribute a numeric\n@data\n{0 -1, 1 0.5}\n"
    assert read(text, "a.arff") == {"a": [0.5], "y": ["-1"]}


def test_dates_follow_their_declared_format(read):
    text = "@attribute t date \"dd/MM/yyyy'T'HH\"\n@attribute c integer\n@data\n02/01/1970T01,7\n?,8\n"
    assert read(text, "a.arff") == {
        "t": [90_000.0, None],
        "t.month": [1, None],
        "t.day": [2, None],
        "t.weekday": [5, None],
        "t.hour": [1, None],
        "y": [7, 8],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,3,a,?\n", "line 8, column 'day': '3' is not among"),
        (HEADER + "1,1,a,?\nInfinity,1,a,?\n", "line 9, column 'the size': inf is infinite"),
        (HEADER + "1,1,a\n", "line 8: expected 4 values, got 3"),
        (HEADER + "{4 1}\n", "line 8: '4 1' is not"),
        (HEADER + "{0 1\n", "line 8: expected one list in braces"),
        (HEADER, "holds no rows"),
        ("@relation r\n", "no @data"),
        ("@attribute bag relational\n", "type 'relational'"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(SourceError, match=message):
        read(text, "a.arff")
