"""Idle keys, the limit of keys, resets, imports and erasures."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwell.models import Auto, InvalidInputError
from driftwell.models.core.batch import token_of
from driftwell.pipeline.engine import ModelEntry
from tests.engines import causes, learner_of, new_engine, outputs_of, restored
from tests.pipeline.test_late_labels import EXPIRING, features, label, learnt, ticks

ROW = {"x": {"a": 1}, "y": 1}


def edited(engine, models=None, entities=()):
    engine.queue_edits(models or {}, None, entities)
    engine = restored(engine)
    assert engine.adopt(engine.policy)
    return restored(engine)


def test_an_idle_key_expires_with_an_event_and_makes_room_for_a_new_one():
    engine = new_engine(idle_seconds=100, max_keys=2)
    records = [(ROW, b"idle", 0), (ROW, b"busy", 0), (ROW, b"new", 0), (ROW, b"other", 0)]
    records += [(ROW, b"busy", second) for second in range(1, 130)] + [(ROW, b"new", 130)]
    _, (warning, expiry), rejects = outputs_of(engine, records)
    assert (warning["cause"], warning["key"], len(rejects)) == ("max_keys", b"new", 2)
    assert (expiry["type"], expiry["key"], expiry["n"], 100 < expiry["time"] < 120) == ("expiry", b"idle", 0, True)
    assert [*engine.models] == [b"busy", b"new"]


def test_a_wrong_clock_expires_no_key():
    records = [(ROW, b"%d" % (at % 9), at) for at in range(90)] + [(ROW, b"odd", 10**6)] * 20
    assert outputs_of(new_engine(idle_seconds=100), records)[1] == []


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 150), max_size=6))
def test_expiries_do_not_depend_on_batches_or_restarts(seed, cuts):
    rng, policy = (
        np.random.default_rng(seed),
        {"idle_seconds": 15, "max_keys": 4, "hold_seconds": 9, "metrics_every": 2},
    )
    shapes = [features, label, lambda _, second, key: (ROW, key, second)]
    records = [shapes[rng.integers(3)](int(rng.integers(9)), at, b"%d" % rng.geometric(0.3)) for at in range(150)]
    whole = outputs_of(new_engine(EXPIRING, **policy), records)
    assert outputs_of(new_engine(EXPIRING, **policy), records, cuts, restart=True) == whole


def test_a_reset_model_does_not_come_back_from_its_held_rows():
    engine = new_engine(EXPIRING, hold_seconds=10)
    outputs_of(engine, [(ROW, b"k"), features(1), features(2), label(2), features(1, key=b"kept")])
    engine = edited(engine, {b"k": None})
    _, (event,), (reject,) = outputs_of(engine, [label(1, 1), *ticks(20, 1)])
    assert (event["type"], event["key"], event["n"], event["offset"]) == ("reset", b"k", 0, 0)
    assert "wiped" in reject["reason"] and [*engine.models] == [b"kept"]
    assert engine.join.held.totals["size"] == 0


def test_an_import_is_one_event():
    engine = new_engine()
    outputs_of(engine, [ROW] * 3)
    events = outputs_of(edited(engine, {b"copy": engine.models[b"k"]}), [ROW] * 3, [1, 2], restart=True)[1]
    assert [(event["type"], event["key"], event["n"]) for event in events] == [("import", b"copy", 3)]


def test_an_erased_entity_leaves_no_profile_and_no_held_row():
    engine, cards = new_engine(learner="auto"), ["gone", "kept"] * 3000
    rows = [{"x": {"a": at, "card": card}} for at, card in enumerate(cards)]
    outputs_of(engine, [row | {"y": at % 3} for at, row in enumerate(rows[:200])])
    outputs_of(engine, [row | {"id": at} for at, row in enumerate(rows)])
    engine = edited(engine, entities=[("card", "gone")])
    assert token_of("gone") not in engine.join.rows.get(np.arange(6000)).batch.cells.values
    assert [learner_of(restored(engine)).forget_entity("card", card) for card in ("gone", "kept")] == [False, True]
    (event, *_) = outputs_of(restored(engine), [ROW])[1]
    assert (event["type"], "1 models and with 3,000 held rows" in event["message"], causes([event])) == (
        "erasure",
        True,
        [],
    )
    assert "gone" not in str(event)
    assert [a for a, _ in learnt(engine, [label(at) for at in range(10)])] == [1, 3, 5, 7, 9]


@pytest.mark.parametrize(
    ("text", "make_value"),
    [
        ("c0", lambda number: f"c{number}"),
        ("4111", lambda number: 4111 + number),
        ("2.5", lambda number: 2.5 + number),
        ("1900-01-02", lambda number: f"{1900 + number}-01-02"),
        ("true", lambda number: number == 0),
    ],
)
def test_an_erasure_removes_just_the_held_rows_with_that_value_whatever_its_type(text, make_value):
    engine = new_engine()
    outputs_of(engine, [{"id": row, "x": {"a": row, "entity": make_value(row % 10)}} for row in range(100)])
    engine = edited(engine, entities=[("entity", text)])
    remaining = engine.join.rows.get(np.flatnonzero(engine.join.held.is_waiting())).batch.cells
    assert sorted(remaining.values[remaining.features == token_of("a")]) == [row for row in range(100) if row % 10]


def test_an_erasure_also_applies_to_models_that_are_imported_or_started_from_later(tmp_path):
    rows = [{"x": {"card": ["gone", "kept"][row % 2]}, "y": row % 3} for row in range(100)]
    Auto().partial_fit([row["x"] for row in rows], [row["y"] for row in rows]).save(tmp_path / "model")
    engine = new_engine({"keys": "seeded", "start_from": str(tmp_path / "model")}, learner="auto")
    outputs_of(engine, rows)
    exported = ModelEntry(blobs=engine.models[b"k"].packed())
    engine = edited(engine, entities=[("card", "gone")])
    engine = edited(engine, {b"k": exported})
    outputs_of(engine, [({"x": {"card": "kept"}}, b"seeded")])
    for key in b"k", b"seeded":
        learner = learner_of(restored(engine), key)
        assert [learner.forget_entity("card", card) for card in ("gone", "kept")] == [False, True]


@pytest.mark.parametrize("value", [123456, np.int64(123456), 123456.0, "123456"])
def test_forget_entity_takes_a_number_for_its_category(value):
    model = Auto().partial_fit([{"card": "123456"}, {"card": "7"}] * 5, [0, 1] * 5)
    assert [model.forget_entity("card", value) for _ in range(2)] == [True, False]
    with pytest.raises(InvalidInputError, match="value must be a string, a number or a boolean, got None"):
        model.forget_entity("card", None)


@pytest.mark.parametrize("cuts", [[], range(30)])
def test_a_model_without_labels_gives_way_to_a_key_that_has_one(cuts):
    records = [({"x": {"a": 1}}, b"unlabelled-%d" % number) for number in range(5)]
    records += [(ROW, key) for key in (b"unlabelled-0", b"first", b"second", b"third", b"first")]
    engine = new_engine(learner="auto", max_keys=3)
    predictions, _, (reject,) = outputs_of(engine, records, cuts, restart=bool(cuts))
    assert reject["key"] == b"third"
    assert (predictions[-1]["key"], predictions[-1]["prediction"]) == (b"first", 1)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 60), max_size=6))
def test_evictions_do_not_depend_on_batches_or_restarts(seed, cuts):
    rng = np.random.default_rng(seed)
    shapes = [features, features, features, label, lambda _, second, key: (ROW, key, second)]
    records = [shapes[rng.integers(5)](int(rng.integers(3)), at, b"%d" % rng.integers(12)) for at in range(60)]
    policy = {"learner": "auto", "max_keys": 6, "idle_seconds": 25, "metrics_every": 1}
    expected = outputs_of(new_engine(**policy), records)
    assert outputs_of(new_engine(**policy), records, cuts, restart=True) == expected
