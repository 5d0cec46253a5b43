"""Free text and dates among a record's values, and names past the limit."""

import unicodedata
from datetime import datetime
from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftwell.models import Auto, HoeffdingTree
from driftwell.models.core.batch import CATEGORICAL, WORD, Categories, from_columns, from_records
from driftwell.models.core.limits import MAX_FEATURES
from driftwell.models.core.text import Category, Text, is_text, split_words


def words_of(text):
    return split_words([text])[1].tolist()


def numbers_of(x):
    batch = from_records([x], [None])
    return {
        batch.names[token]: value for token, value in zip(*batch.cells[1:3], strict=True) if not token & CATEGORICAL
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Refund, PLEASE!!", ["refund", ",", "please", "!", "!"]),
        ("Grüße  aus\tKöln", ["grüsse", "aus", "köln"]),
        ("मेरा खाता बंद", ["मेरा", "खाता", "बंद"]),
        ("退款ok请", ["退", "款", "ok", "请"]),
        ("late😡😡", ["late", "😡", "😡"]),
        ("", []),
    ],
)
def test_words_in_any_script(text, words):
    assert all(len(words_of(word)) == 1 for word in words)
    assert words_of(text) == [words_of(word)[0] for word in words]


@given(st.lists(st.text(st.characters(exclude_categories=())), max_size=6))
def test_any_texts_are_split_together_as_each_is_alone(texts):
    starts, words = split_words(texts)
    assert [words[first:last].tolist() for first, last in pairwise(starts)] == [*map(words_of, texts)]
    assert ((words >= 0) & (words < 2**52) & (words % 1 == 0)).all()


@given(st.text(st.characters(max_codepoint=0x7FF, exclude_categories=("Cc", "Cf"))))
def test_the_tokenizer_agrees_with_a_plain_one(text):
    expected = []
    folded = unicodedata.normalize("NFKC", text).casefold()
    for in_word, run in groupby(folded, lambda character: unicodedata.category(character)[0] in "LMN"):
        piece = "".join(run)
        expected += [piece] if in_word else "".join(piece.split())
    pairs = set(zip(expected, words_of(text), strict=True))
    assert len(pairs) == len(set(expected)) == len(set(words_of(text)))


def test_what_counts_as_text():
    assert all(map(is_text, ["red shoes", "无法登录", Text("refund")]))
    assert not any(map(is_text, ["refund", " c17 ", "a@b.org", True, Category("New York")]))


def test_columns_and_records_give_the_same_cells():
    values = ["two words", "2024-03-09T23:30:00-05:00", "one", Text("two"), Category("two words"), "2024-13-45"]
    indices = np.array([0, 1, 2, 3, 4, 5, 0])
    columns = {"b": Categories(indices, values), "n": np.arange(7.0), "a": Categories(indices[::-1], values)}
    xs = [{"b": values[indices[row]], "n": row, "a": values[indices[-1 - row]]} for row in range(7)]
    by_column, by_record = from_columns(columns, Categories(np.zeros(7, int), [1])), from_records(xs, [1] * 7)
    assert [column.tolist() for column in by_column.cells] == [column.tolist() for column in by_record.cells]
    assert by_column.names == by_record.names
    assert np.count_nonzero(by_record.cells.features & WORD) == 2 * (2 + 1 + 2)


def test_a_date_gives_the_features_of_a_files_date():
    saturday_night = {"t": 1710045000, "t.month": 3, "t.day": 9, "t.weekday": 6, "t.hour": 23.5}
    assert numbers_of({"t": "2024-03-09T23:30:00-05:00"}) == saturday_night
    assert numbers_of({"t": datetime.fromisoformat("2024-03-09 23:30-05:00")}) == saturday_night
    assert numbers_of({"t": "2024-03-09"})["t.hour"] == 0
    assert numbers_of({"t": Category("2024-03-09"), "u": "2024-03-32"}) == {}


def test_a_text_may_have_100_000_characters_and_a_category_1_000():
    batch = from_records([{"t": "a " * 50_000}, {"t": "a " * 50_001}, {"t": "a" * 1_001}], [None] * 3)
    assert batch.invalid == {1: "x.t: longer than 100,000 characters", 2: "x.t: longer than 1,000 characters"}
    assert batch.cells.starts[1] == 50_001


def test_a_name_past_the_limit_is_left_out_with_one_warning():
    learner = HoeffdingTree().partial_fit([dict.fromkeys(range(MAX_FEATURES - 2), 0)], ["low"])
    xs = [{"a": row % 2, "b": 0, f"new{row}": 1, f"newer{row}": "x"} for row in range(300)]
    outcome = learner.test_then_train(xs, ["low", "high"] * 150)
    assert [(event["cause"], event["feature"]) for event in outcome.events] == [("too_many_features", "new0")]
    assert outcome.predictions[-2:] == ["low", "high"]


@pytest.mark.filterwarnings("ignore::driftwell.models.InputWarning")
@pytest.mark.parametrize("learner", [Auto, HoeffdingTree])
def test_texts_and_dates_give_the_same_one_row_at_a_time_as_in_a_batch(learner):
    rng, xs = np.random.default_rng(1), []
    for row in range(600):
        words = [f"w{word}" for word in rng.integers(30, size=3000 if row == 400 else rng.integers(1, 6))]
        x = {"subject": " ".join(words), "at": f"2024-03-{1 + row % 28:02}T{row % 24:02}:10", "body": f"see {words[0]}"}
        xs.append(x | {"due": "2024-04-01"} if row % 3 else x | {"at.hour": 99} if row % 90 == 0 else x)
    ys = ["w1" in x["subject"] or x["at"][11] == "2" for x in xs]
    single, predictions = learner(), []
    for x, y in zip(xs, ys, strict=True):
        predictions.append(single.predict_one(x))
        single.learn_one(x, y)
    assert (batch := learner()).test_then_train(xs, ys).predictions == predictions
    assert (batch.predict_proba(xs) == single.predict_proba(xs)).all()
