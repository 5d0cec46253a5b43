"""The `input_drift` and `answers` events, which need no labels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engines import new_engine, outputs_of

BREAKS = {
    "unit": ("amount", lambda amount: 100 * amount),
    "shift": ("age", lambda age: age + 15),
    "spread": ("age", lambda age: 50 + 4 * (age - 50)),
    "missing": ("country", lambda _: None),
    "stuck": ("age", lambda _: 50),
    "type": ("amount", lambda amount: f"EUR{amount}"),
    "new_categories": ("country", str.lower),
}


def payments(count, seed=1, **changes):
    random = np.random.default_rng(seed)
    columns = {
        "amount": random.lognormal(3, 1, count),
        "age": random.normal(50, 10, count),
        "country": random.choice(["NL", "DE", "FR", "BE"], count),
        "card": np.char.add("c", random.zipf(1.3, count).astype(str)),
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]
    return [{"x": row | {name: change(row[name]) for name, change in changes.items()}} for row in rows]


def events_of(records, kind="input_drift", cuts=(), restart=False, **policy):
    return [event for event in outputs_of(new_engine(**policy), records, cuts, restart)[1] if event["type"] == kind]


@pytest.mark.parametrize("change", BREAKS)
def test_one_break_gives_one_event_that_names_it_and_one_when_it_is_over(change):
    name, spoil = BREAKS[change]
    began, ended = events_of(payments(2000) + payments(2000, 2, **{name: spoil}) + payments(1000, 3))
    assert [(feature["name"], feature["change"]) for feature in began["features"]] == [(name, change)]
    assert (began["state"], began["key"], began["scope"], ended["state"]) == ("began", b"k", "key", "ended")
    assert 2000 < began["offset"] < 2500 and 4000 < ended["offset"] < 4700


def test_a_unit_is_given_with_its_factor_and_renamed_features_are_one_event():
    (event,) = events_of(payments(2000) + payments(500, 2, amount=BREAKS["unit"][1]))
    assert event["message"] == "'amount' has values about 100 times as large"
    renamed = [{"x": {name.upper(): value for name, value in row["x"].items()}} for row in payments(3000, 2)]
    (event,) = events_of(payments(2000) + renamed)
    assert [feature["change"] for feature in event["features"]] == ["missing"] * 4
    assert events_of(payments(2000) + renamed, "answers")[-1]["missing_rate"] == 1


def test_many_small_keys_are_watched_as_a_whole_and_a_busy_one_alone():
    rows = payments(12_000) + payments(2000, 2, amount=BREAKS["unit"][1])
    events = events_of([(row, b"busy" if at % 2 else b"shop-%d" % (at % 2000)) for at, row in enumerate(rows)])
    assert {(event["key"], event["scope"]) for event in events} == {(b"busy", "key"), (None, "partition")}
    assert len(events) == 2


def test_cycles_trends_and_dates_are_no_breaks():
    rows = payments(40_000)
    for at, row in enumerate(rows):
        day = at / 3000 + (at > 20_000)  # with one day left out
        when = np.datetime64("2026-01-28") + np.timedelta64(round(86_400 * day), "s")
        row["x"] |= {"at": str(when), "number": at, "age": row["x"]["age"] + 30 * float(np.sin(2 * np.pi * day)) + day}
    assert events_of(rows) == []


@settings(max_examples=10)
@given(st.lists(st.integers(1, 4000), max_size=5))
def test_the_events_do_not_depend_on_batches_or_restarts(cuts):
    rows = payments(2600) + payments(700, 2, age=BREAKS["shift"][1]) + payments(1200, 3)
    records = [(row | {"id": at}, b"key-%d" % (at % 2)) for at, row in enumerate(rows)]
    for kind in "input_drift", "answers":
        assert events_of(records, kind, cuts, restart=True) == events_of(records, kind) != []


def test_the_answers_say_what_was_predicted_and_how_good_it_is_likely_to_be():
    random, rows = np.random.default_rng(1), payments(30_000)
    for row in rows:
        row["y"] = "fraud" if random.random() < 1 / (1 + np.exp((65 - row["x"]["age"]) / 3)) else "ok"
    engine = new_engine({"positive": "fraud"}, learner="auto", answers_every=10_000)
    predictions, events, _ = outputs_of(engine, [*rows[:127], *({"id": at, "x": {}} for at in range(5)), *rows[127:]])
    event = [event for event in events if event["type"] == "answers"][-1]
    period = predictions[event["offset"] - 9999 : event["offset"] + 1]
    flagged, frauds = (np.array([each[field] == "fraud" for each in period]) for field in ("prediction", "y"))
    ok, fraud = event["classes"]
    assert (ok["label"], fraud["share"], event["abstention_rate"]) == ("ok", flagged.mean(), 0)
    assert (event["rows_waiting"], event["labels"]) == (5, 10_000)
    assert event["expected_accuracy"] == pytest.approx((flagged == frauds).mean(), abs=0.02)
    assert fraud["expected_precision"] == pytest.approx(frauds[flagged].mean(), abs=0.07)
    assert fraud["expected_recall"] == pytest.approx(flagged[frauds].mean(), abs=0.07)
