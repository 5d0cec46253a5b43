import csv
import io
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from driftwell.generators import SourceError
from driftwell.generators.files import delimited

CLEAN = "amount,country,paid,label\n12.5,NL,true,ok\n1234.25,NA,false,fraud\n,NL,true,ok\n-3,NL,true,ok\n"
COLUMNS = {
    "amount": [12.5, 1234.25, None, -3.0],
    "country": ["NL", "NA", "NL", "NL"],
    "paid": [True, False, True, True],
    "y": ["ok", "fraud", "ok", "ok"],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_OTHERWISE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "byte order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("ok\n", "ok\n\n  \n,,,\n"),
    "title": "Payments\nExported,today\n\n" + CLEAN,
    "padded title": "Payments,,,\n" + CLEAN,
    "separator at each end": CLEAN.replace("\n", ",\n"),
    "separator at one end": CLEAN.replace("fraud", "fraud,"),
    "letter case": CLEAN.replace("-3,NL,true,ok", "-3,nl,TRUE,OK"),
    "missing word": CLEAN.replace("\n,", "\nN/A,"),
}


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_however_it_is_saved_the_table_is_the_same(read, way):
    assert read(SAVED_OTHERWISE[way]) == COLUMNS


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,5;2,5;a\n3,5;4,5;b\n", ["column1", "column2"], 2),
        ("1,2,0\n3,4,1\n", ["column1", "column2"], 2),
        ("0,1,target\n0.5,0.25,a\n", ["0", "1"], 1),
        ("2023,2024,grade\n0.5,0.25,3\n", ["2023", "2024"], 1),
        ("red,big,a\nred,small,b\nblue,big,a\n", ["column1", "column2"], 3),
        ("color,size,kind\nred,small,b\n", ["color", "size"], 1),
        ("1,n,y\n2,y,n\n", ["column1", "column2"], 2),
        (",size,kind\n0,4,b\n", ["column1", "size"], 1),
    ],
)
def test_a_header_is_told_from_a_row(read, text, names, rows):
    columns = read(text)
    assert (list(columns)[:-1], len(columns["y"])) == (names, rows)


def test_the_target_is_found_in_any_letter_case(read):
    assert read(CLEAN, target="PAID")["y"] == [True, False, True, True]


def test_whole_labels_are_exact_integers(read):
    labels = read("a,b\n1,2.0\n1,9007199254740993\n1,\n")["y"]
    assert repr(labels) == "[2, 9007199254740993, None]"


@pytest.mark.parametrize("date", ["2024-01-31", "31/01/2024", "1/31/2024", "31.01.2024", "31 Jan 2024"])
def test_dates_become_seconds(read, date):
    assert read(f"day,label\n{date},a\n")["day"] == [1706659200.0]


@pytest.mark.parametrize("name", ["date", "Order Date", "paidDate", "TIMESTAMP_UTC"])
def test_a_spreadsheets_serial_dates_read_as_the_dates_do(read, name):
    serial = read(f"{name};label\n45322,75;a\n;b\n45323;a\n")
    assert serial == read(f"{name},label\n2024-01-31 18:00,a\n,b\n2024-02-01,a\n")


def test_other_numbers_are_not_taken_for_serial_dates(read):
    columns = read("salary,updates,date,label\n45322,45322,0.5,a\n")
    assert columns == {"salary": [45322], "updates": [45322], "date": [0.5], "y": ["a"]}


def test_a_column_that_starts_empty_takes_the_type_of_its_later_values(read):
    columns = read("a,b,c,label\n" + "1,,,x\n" * 6000 + "1,2.5,red,x\n")
    assert (columns["b"][-2:], columns["c"][-2:]) == ([None, 2.5], [None, "red"])


def test_codes_that_mix_digits_and_text_are_categories(read):
    columns = read("children,grade\n" + "1,1\n2,2\n3+,none\n" * 2)
    assert (columns["children"][:3], columns["y"][:3]) == (["1", "2", "3+"], ["1", "2", "none"])


REFUSED = {
    "line 100002, column 'a': 'broken' is not a number": "a,b\n" + "1,x\n" * 100_000 + "broken,x\n",
    "line 1, column 'column1': 'about 1' is not": "about 1,2.5,x\n2,3.5,x\n3,4.5,y\n",
    "line 3, column 'a': '-' is not": "a,b\n" + "".join(f"{n},x\n-,x\n{n},y\n" for n in range(30)),
    "line 4, column 'b': 'high' is not": "a,b\n1,0.5\n1,0.7\n1,high\n",
    "line 4, column 'a': .*infinite": "a,b\n1,x\n\n-inf,y\n",
    "line 2, column 'a': .*infinite": "a,b\n1e999,x\n",
    "line 3: expected 3 values, got 2": "a,b,c\n1,2,x\n1,y\n1,2,x\n",
    "line 3: expected 2 values, got 3": "a,b\n1,x\n1,y,z\n1,x\n",
    "line 3: a quote does not close": 'a,b\n1,x\n2,"y\n3,x\n4,"y\n',
    "'0.5' is not a whole number, so the label looks continuous": "a,b\n1,0.5\n",
    "300 numbers in 300 rows": "a,b\n" + "".join(f"1,{price}\n" for price in range(300)),
    "day or the month first": "a,b\n01/02/2024,x\n",
    "decimal or a thousands comma": "a;b\n1,200;x\n",
    "'1.5 kg' is a number with a unit": "a,b\n1.5 kg,x\n2 kg,y\n",
    "line 5 is a row of totals": "a,b,c\nx,1,1\ny,2,0\nz,3,1\nTotal,6,2\n",
    "line 3 is a row of totals": "a,b,c\nx,1,ok\nTotal,1,\n",
    "more than one column is named 'a'": "a,a,b\n1,2,x\n",
    "holds no labels": "a,b,c\n1,2,\n",
    "holds no rows": "a,b\n",
    "only one column": "a b\n1 x\n",
    "not UTF-8": "a,b\n1,é\n".encode("cp1252"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_fault_is_named(read, message):
    with pytest.raises(SourceError, match=message):
        read(REFUSED[message])


@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.floats(-1e300, 1e300), st.text('a,;"\n é').map("<{}>".format)), min_size=1),
    st.integers(1, 5),
    st.sampled_from(",;\t"),
)
@example([(0.0, "<,\n,>")], 1, ";")
def test_rows_do_not_depend_on_chunk_boundaries(read, rows, size, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("a", "label"), *rows])
    with patch.object(delimited, "CHUNK_ROWS", size):
        columns = read(text.getvalue())
    assert list(zip(columns["a"], columns["y"], strict=True)) == rows


def test_a_brand_named_total_is_no_row_of_totals(read):
    assert read("shop,amount,label\nShell,1,0\nTotal,2,0\nEsso,3,0\nTotal,6,1\n")["y"] == [0, 0, 0, 1]
