import numpy as np
import pytest

from driftwell.generators import open_source
from driftwell.models import quality
from driftwell.pipeline.engine import Policy
from driftwell.pipeline.evaluation import Evaluation, Input, evaluate
from driftwell.pipeline.evaluation.backtest import notes_on
from tests.engines import causes, new_engine, outputs_of

ROWS = 5000
NOISE = np.random.default_rng(1).random((ROWS, 2)).tolist()


def rows_with(extra=lambda at, y: 0, key=lambda at: b"k", rate=0.5):
    return [
        ({"x": {"a": a, "f": extra(at, b < rate)}, "y": "yes" if b < rate else "no"}, key(at))
        for at, (a, b) in enumerate(NOISE)
    ]


def late(records):
    parts = [(({"id": at, "x": m["x"]}, key), ({"id": at, "y": m["y"]}, key)) for at, (m, key) in enumerate(records)]
    return [record for pair in parts for record in pair]


MISTAKES = {
    "keys are ids": (rows_with(key=lambda at: b"%d" % at)[:1500], "keys_seen_once", "forward --key"),
    "amounts as text": (rows_with(lambda at, _: f"{99 * NOISE[at][0]:.2f}"), "numbers_as_text", '"f" = "number"'),
    "text numbers over many keys": (
        rows_with(lambda at, _: f"{at % 97}.5", lambda at: b"%d" % (at % 300)),
        "numbers_as_text",
        "'f'",
    ),
    "text numbers in one key": (
        rows_with(lambda at, _: f"{at % 97}.5" if at % 9 == 0 else 1, lambda at: b"%d" % (at % 9)),
        "numbers_as_text",
        "'f'",
    ),
    "counts as text": (rows_with(lambda at, _: f"{900 * NOISE[at][0]:.0f}"), "numbers_as_text", '"f" = "number"'),
    "a text id": (rows_with(lambda at, _: f"id-{at}"), "id_or_timestamp", 'ignore = ["f"]'),
    "a counter": (rows_with(lambda at, _: at), "id_or_timestamp", 'ignore = ["f"]'),
    "a long random id": (rows_with(lambda at, _: int(1e14 * NOISE[at][0])), "id_or_timestamp", "an id"),
    "a jittery time": (rows_with(lambda at, _: 1.7e12 + at + 99 * NOISE[at][0]), "id_or_timestamp", "ISO 8601"),
    "a date of one class": (
        rows_with(lambda at, y: f"2026-01-01T00:{at % 60:02}:00Z" if y else None),
        "feature_equals_label",
        'ignore = ["f"]',
    ),
    "codes of one class": (rows_with(lambda at, y: y * (1 + at % 3)), "feature_equals_label", "'f'"),
    "the label again": (rows_with(lambda _, y: "yes" if y else "no"), "feature_equals_label", 'ignore = ["f"]'),
    "a rare label as a number": (rows_with(lambda _, y: int(y), rate=0.01), "feature_equals_label", "'f'"),
}


@pytest.mark.parametrize("form", [list, late])
@pytest.mark.parametrize(("records", "cause", "fix"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_raises_one_warning_that_names_the_fix_however_it_is_batched(records, cause, fix, form):
    events = outputs_of(new_engine(), form(records))[1]
    (warning,) = [event for event in events if event["type"] == "warning"]
    assert (warning["cause"], fix in warning["message"]) == (cause, True)
    assert outputs_of(new_engine(), form(records), [1, 31, 150, 199, 200, 399, 999, 1999], restart=True)[1] == events


@pytest.mark.parametrize(
    ("records", "route"),
    [
        (rows_with(key=lambda at: b"%d" % (at % 100)), None),
        (rows_with(lambda at, _: ["5411", "5812", "7995"][at % 3], rate=0.005), None),
        (rows_with(lambda at, y: y ^ (at % 9 == 0)), None),
        (MISTAKES["keys are ids"][0], {"model_per": "partition"}),
        (MISTAKES["amounts as text"][0], {"schema": {"f": "number"}}),
        (MISTAKES["counts as text"][0], {"schema": {"f": "category"}}),
        (MISTAKES["a text id"][0], {"ignore": ["f"]}),
        (late(rows_with(rate=0)), {"label_on_expiry": "yes"}),
        (rows_with(lambda at, y: y ^ (at == 150)), None),  # strong, but not always right
        (rows_with(rate=0), None),  # the other class may be rare
        (rows_with(lambda at, _: f"terminal-{at % 3000}"), None),
        (rows_with(lambda at, _: f"{at * 37 % 999:05}"), None),
        (rows_with(lambda at, _: f"order {at % 4050} is late"), None),
        (rows_with(lambda at, _: f"2026-01-01T00:{at // 600:02}:{at // 10 % 60:02}Z"), None),
    ],
)
def test_sound_or_mended_input_raises_none(records, route):
    assert causes(outputs_of(new_engine(route), records)[1]) == []


@pytest.mark.parametrize("name", ["agr1-abrupt", "sea1-abrupt", "sine1-abrupt", "sta1-abrupt"])
def test_the_synthetic_streams_raise_none(name):
    run = Evaluation(name, Policy(learner="htnb"))
    for chunk in open_source(name, limit=3000).chunks():
        run.feed(Input.of(chunk))
    assert run.warnings == []


def test_a_mistake_that_begins_later_is_found_too(monkeypatch):
    monkeypatch.setattr(quality, "SAMPLE_EVERY", 2000)
    records = rows_with()[:1000] + MISTAKES["amounts as text"][0][1000:]
    (warning,) = [event for event in outputs_of(new_engine(), records)[1] if event.get("cause") == "numbers_as_text"]
    assert (warning["offset"], warning["n"], warning["feature"]) == (2199, 2200, "f")


def test_labels_of_one_class_are_named_soon_if_they_come_late_and_in_the_end_in_any_case():
    for records, advice in (late(rows_with(rate=0)[:1000]), "label_on_expiry"), (rows_with(rate=0) * 4, "that rare"):
        (warning,) = [event for event in outputs_of(new_engine(), records)[1] if event["type"] == "warning"]
        assert (warning["cause"], advice in warning["message"]) == ("one_class", True)


def test_evaluate_does_not_argue_with_categorical_and_says_when_counts_are_taken_for_classes(tmp_path):
    (path := tmp_path / "rows.csv").write_text("size,n\n" + "".join(f"{at % 97}.5,{at % 150}\n" for at in range(900)))
    run = evaluate(path, "htnb", categorical=["size"])
    assert run.summary()["warnings"] == []
    assert any("looks continuous" in note for note in notes_on(run))


def test_a_positive_label_of_the_wrong_type_is_named():
    events = outputs_of(new_engine({"positive": "1"}), [{"x": [0], "y": y} for y in (0, 1, 0, 1)])[1]
    assert causes(events) == ["positive_of_another_type"]
