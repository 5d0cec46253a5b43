"""The join's rules: which label meets which row, and in what order rows are learnt."""

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwell.generators import open_source
from driftwell.generators.chunks import Messages
from driftwell.generators.delay import Delay, LabelSchedule
from driftwell.models import HoeffdingTree
from driftwell.models.core.actions import ARRIVE, REPORT, RETRACT, TRAIN
from driftwell.pipeline.engine import Policy, RecordBatch
from driftwell.pipeline.engine.clock import EventClock
from driftwell.pipeline.engine.join import join, store
from driftwell.pipeline.evaluation import Evaluation, Input
from tests.engines import START, causes, learner_of, new_engine, outputs_of, restored
from tests.rig import drifting_values
from tests.samples import fingerprint

DAY = 24 * 3600
EXPIRING = {"label_on_expiry": "ok"}


def features(identifier, second=0, key=b"k", a=1.0):
    return {"id": identifier, "x": {"a": a}}, key, second


def label(identifier, second=0, key=b"k", y="fraud"):
    return {"id": identifier, "y": y}, key, second


def ticks(first, step, count=8):
    """Records of another key that only let time pass."""
    return [({"x": {}}, b"clock", first + step * at) for at in range(count)]


def tree_of(learner):
    """What it has learnt, but for its calibration, which also depends on how late the labels came."""
    return fingerprint([learner.encoder, learner.tree_pool])


def taught(*rows):
    return tree_of(HoeffdingTree().partial_fit([{"a": a} for a, _ in rows], [y for _, y in rows]))


def actions_of(engine, records):
    """What the models are asked to do: each action with its row's feature and label."""
    messages, keys, seconds = zip(*records, strict=True)
    values, times = [*map(orjson.dumps, messages)], [round(1000 * (START + second)) for second in seconds]
    work = engine.run(RecordBatch.decode(engine.policy, range(len(keys)), list(keys), values, times)).work
    starts, _, numbers, labels = work.batch.cells
    return [
        (int(action), numbers[starts[row]], work.batch.labels.get(labels[row]))
        for row, action in enumerate(work.actions.actions)
        if work.model_key(row) == b"k"
    ]


def learnt(engine, records):
    return [(a, y) for action, a, y in actions_of(engine, records) if action & TRAIN]


def test_a_late_label_teaches_its_features_and_gets_no_prediction():
    engine = new_engine()
    predictions, events, rejects = outputs_of(engine, [features(7, a=3.0), features("t", 5), label("7", DAY)], [2])
    assert ([message["id"] for message in predictions], events, rejects) == ([7, "t"], [], [])
    assert tree_of(learner_of(engine)) == taught((3.0, "fraud"))


def test_of_a_repeated_id_both_rows_are_answered_and_the_latest_is_learnt():
    engine = new_engine()
    predictions, events, _ = outputs_of(engine, [features(1, a=a) for a in (1.0, 2.0, 3.0)] + [label(1)])
    assert (len(predictions), causes(events)) == (3, ["repeated_id"])
    assert tree_of(learner_of(engine)) == taught((3.0, "fraud"))


def test_a_copy_of_a_reported_row_does_not_expire_with_the_wrong_label():
    records = [features(1), label(1), features(1), *ticks(20, 1)]
    assert learnt(new_engine(EXPIRING, hold_seconds=10), records) == [(1.0, "fraud")]


def test_a_label_shortly_before_its_features_is_learnt_only_after_their_prediction():
    engine = new_engine()
    (prediction,), events, rejects = outputs_of(engine, [label(1), features(1, 60)])
    assert (prediction["prediction"], causes(events), rejects) == (None, ["label_without_features"], [])
    assert tree_of(learner_of(engine)) == taught((1.0, "fraud"))


def test_a_label_for_an_unknown_id_is_rejected_as_itself_once_it_has_waited():
    records = [features(1, key=b"other"), label(1, 2), *ticks(62, 1, 7)]
    (reject,) = outputs_of(new_engine(), records, [2], restart=True)[2]
    assert (reject["key"], reject["time"], reject["offset"], reject["rejected_at"]) == (b"k", 2, 1, 8)
    assert orjson.loads(reject["value"]) == label(1)[0]
    assert "murmur2" in reject["reason"]


@pytest.mark.parametrize("first", [[features(1), label(1)], [label(1), features(1)]])
def test_a_second_label_for_a_row_that_has_been_learnt_is_rejected(first):
    engine = new_engine()
    (reject,) = outputs_of(engine, [*first, label(1, y="ok")])[2]
    assert (reject["offset"], reject["reason"]) == (2, "this id has had its label already")
    assert tree_of(learner_of(engine)) == taught((1.0, "fraud"))


def test_while_a_row_waits_a_later_label_corrects_the_earlier_one():
    records = [features(1), label(1, 1), label(1, 2), label(1, 3, y="ok"), *ticks(20, 1)]
    assert actions_of(new_engine(EXPIRING, hold_seconds=10), records) == [
        (ARRIVE, 1.0, None),
        (REPORT, 1.0, "fraud"),
        (RETRACT, 1.0, "fraud"),
        (REPORT, 1.0, "ok"),
        (TRAIN, 1.0, "ok"),
    ]
    rejects = outputs_of(new_engine(EXPIRING, hold_seconds=10), records, range(9), restart=True)[2]
    assert [reject["offset"] for reject in rejects] == [2]


def test_a_label_for_an_expired_id_is_rejected_with_one_warning():
    engine = new_engine(hold_seconds=DAY)
    _, events, rejects = outputs_of(engine, [features(1), features(2), *ticks(DAY + 1, 900), label(1), label(2)])
    assert [reject["reason"] for reject in rejects] == ["the features of this id have expired (hold_seconds)"] * 2
    assert (causes(events), engine.models) == (["label_too_late"], {})


def test_labels_that_wait_are_bounded_too(monkeypatch):
    monkeypatch.setattr(join, "MOST_EARLY_LABEL_BYTES", 1000)
    engine = new_engine()
    rejects = outputs_of(engine, [*map(label, range(100))])[2]
    assert [reject["offset"] for reject in rejects] == list(range(95))
    assert engine.join.early_labels == 5


def test_with_label_on_expiry_rows_are_learnt_in_the_order_of_their_arrival_when_their_wait_ends():
    engine = new_engine(EXPIRING, metrics_every=4, hold_seconds=10)
    inline = {"x": {"a": 4.0}, "y": "fraud"}, b"k", 0
    records = [features(1), features(2, a=2.0), features(3, a=3.0), inline, label(3), label(1, 9), features(5, 9)]
    assert outputs_of(engine, records)[1:] == ([], []) and not engine.models
    predictions, (event,), _ = outputs_of(engine, [*ticks(11, 1), features(6, 18)])
    assert tree_of(learner_of(engine)) == taught((1.0, "fraud"), (2.0, "ok"), (3.0, "fraud"), (4.0, "fraud"))
    assert (event["key"], event["n"], predictions[-1]["prediction"] is None) == (b"k", 4, False)


def test_a_model_abstains_until_it_has_learnt_the_label_on_expiry():
    records = [{"x": {"a": 1}, "y": y} for y in ("fraud", "fraud", "ok", "ok")]
    assert [m["prediction"] is None for m in outputs_of(new_engine(EXPIRING), records)[0]] == [True] * 3 + [False]


def test_a_model_abstains_while_late_labels_have_shown_it_one_class_and_the_warning_names_the_setting():
    records = []
    for row in range(3000):
        records += [features(row, 60 * row), *[label(row - 5, 60 * row)] * (row % 10 == 9)]
    engine = new_engine(hold_seconds=DAY)
    predictions, (warning, *_), _ = outputs_of(engine, records)
    assert learner_of(engine).n_learnt > 100
    assert {message["prediction"] for message in predictions} == {None}
    assert (warning["cause"], "label_on_expiry" in warning["message"]) == ("one_class", True)
    assert outputs_of(restored(engine), [{"x": {"a": 1}, "y": "ok"}, {"x": {"a": 1}}])[0][1]["prediction"] == "fraud"


def outcomes(count, seed=1):
    return ["fraud" if draw < 0.1 else "ok" for draw in np.random.default_rng(seed).random(count)]


@pytest.mark.parametrize("missing", [0, 7])
@pytest.mark.parametrize("reverse", [False, True])
def test_daily_files_of_labels_sorted_by_outcome_are_learnt_in_row_order(reverse, missing):
    ys, records = outcomes(3000), []
    for day in np.arange(3000).reshape(6, 500).tolist():
        records += [features(at, a=float(at)) for at in day]
        sent = [at for at in day if not (missing and at % missing == 3)]
        records += [label(at, y=ys[at]) for at in sorted(sent, key=ys.__getitem__, reverse=reverse)]
    rows = learnt(new_engine(), records)
    assert rows == [(at, ys[at]) for at in range(3000) if not (missing and at % missing == 3)][: len(rows)]
    assert len(rows) == 3000 if not missing else len(rows) > 2000


@pytest.mark.parametrize("delays", [{"fraud": 100, "ok": 700}, {"fraud": 700, "ok": 1}])
def test_an_outcome_that_is_reported_sooner_is_not_learnt_sooner(delays):
    ys = outcomes(3000)
    timed = [(at, features(at, a=float(at))) for at in range(3000)]
    timed += [(at + delays[y] + 0.5, label(at, y=y)) for at, y in enumerate(ys)]
    assert learnt(new_engine(), [record for _, record in sorted(timed, key=lambda pair: pair[0])]) == [*enumerate(ys)]


def test_rows_that_never_get_a_label_hold_up_neither_their_own_model_nor_another():
    records = [features("never", key=b"slow")]
    for at in range(300):
        records += [features(at, a=float(at)), *[label(at - 6, y=at % 2)] * (at % 3 == 0 and at > 5)]
    assert [a for a, _ in learnt(new_engine(), records)] == list(range(0, 294, 3))


def test_a_rejected_record_expires_nothing():
    junk = [(b"junk", b"k", 9 * DAY + 900 * at) for at in range(50)]
    assert len(outputs_of(new_engine(), [features(1), *junk, label(1)])[2]) == 50


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize("error", [601, 1800, 5000 * DAY, -1800, -5000 * DAY])
@pytest.mark.parametrize("first", [False, True])
def test_a_producer_with_a_wrong_clock_ends_no_wait(error, count, first):
    engine = new_engine(EXPIRING, hold_seconds=600)
    rows = [features(at, at / 100) for at in range(500)]
    odd = [features(f"odd-{at}", error + at / 100, b"odd") for at in range(count)]
    records = [*odd, *rows] if first else [*rows, *odd]
    records += [label(at, 9) for at in range(500)]
    assert outputs_of(engine, records)[2] == [] and b"k" not in engine.models
    assert learnt(engine, ticks(1220, 10, 1500)) == [(1.0, "fraud")] * 500


@pytest.mark.parametrize("gap", [0.1, 3, 100])
@pytest.mark.parametrize("errors", [[1800], [-1800], [400 * DAY], [-400 * DAY], [1800, DAY, 90 * DAY, -900]])
def test_wrong_clocks_all_through_a_stream_neither_shorten_the_waits_nor_stall_them(errors, gap):
    rng, count, timed = np.random.default_rng(2), round(max(3000 / gap, 2000) / 2), []
    for at in range(count):
        error = rng.choice(errors) if rng.random() < 0.3 and at else 0
        timed += [(at * gap, features(at, at * gap + error, a=float(at)))]
        timed += [(at * gap + 590, label(at, at * gap + 590))] * (at % 10 == 0)
    records = [record for time, record in sorted(timed, key=lambda pair: pair[0]) if time < count * gap]
    rows = learnt(new_engine(EXPIRING, hold_seconds=600), records)
    assert rows == [(at, "ok" if at % 10 else "fraud") for at in range(len(rows))]
    assert len(rows) > count - 600 / gap - min(1000, 150 + 400 / gap)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 120), max_size=10))
def test_leaps_in_time_give_the_same_whatever_the_batches_and_restarts(seed, cuts):
    rng = np.random.default_rng(seed)
    eras = np.repeat(rng.integers(1, 4, 120), rng.choice([1, 1, 3, 14], 120))[:120]
    seconds = (9 * DAY * eras + np.arange(120)).tolist()
    records = [[features, features, label][rng.integers(3)](int(rng.integers(30)), second) for second in seconds]
    policy = {"hold_seconds": 12, "early_label_seconds": 5, "metrics_every": 1}
    whole = outputs_of(new_engine(EXPIRING, **policy), records)
    assert outputs_of(new_engine(EXPIRING, **policy), records, cuts, restart=True) == whole


def test_a_late_label_past_a_limit_is_rejected_whether_it_comes_first_or_last():
    records = [
        features(1),
        label(1),
        features(2, key=b"b"),
        label(2, key=b"b"),
        label(3, key=b"c"),
        features(3, key=b"c"),
    ]
    predictions, _, rejects = outputs_of(new_engine(max_keys=1), records)
    assert (len(predictions), [(reject["offset"], reject["key"]) for reject in rejects]) == (3, [(3, b"b"), (4, b"c")])


def delayed(values, delay):
    schedule = LabelSchedule(Delay(delay, delay, False))
    return [value for messages in schedule.apply([Messages(values)]) for value in messages.values]


def test_metrics_score_the_published_prediction_not_the_models_later_opinion():
    values = drifting_values(3000, family="sine", rows_per_concept=1000)
    predictions, events, _ = outputs_of(new_engine(learner="cdcms"), delayed(values, 700), range(0, 6000, 900))
    hits = [
        message["prediction"] == orjson.loads(value)["y"] for message, value in zip(predictions, values, strict=True)
    ]
    metrics = [event for event in events if event["type"] == "metrics"]
    assert [event["accuracy"] for event in metrics] == np.reshape(hits, (3, 1000)).mean(axis=1).tolist()
    labels = [orjson.loads(value)["y"] for value in values]
    second_class_row = next(row for row, y in enumerate(labels) if y != labels[0])
    assert metrics[0]["abstention_rate"] == (701 + second_class_row) / 1000


@pytest.mark.parametrize("learner", ["cdcms", Policy().learner])
def test_one_change_gives_one_drift_event_when_labels_lag_by_5000_rows(learner):
    source, run = open_source("sine1-abrupt", label_delay=5000), Evaluation("", Policy(learner=learner))
    for chunk in source.chunks():
        run.feed(Input.of(chunk))
    drifts = [row for row, kind in run.timeline.marks if kind == "drift"]
    assert len(drifts) == len(source.stream.drift_points) == 2
    assert all(5000 <= row - change < 5500 for row, change in zip(drifts, source.stream.drift_points, strict=True))
    assert run.summary()["rows"] == 60_000


def test_autos_confidence_is_that_of_its_published_answers_whatever_the_batches():
    """Rows come in runs with a random class, which is easy to tell at once and a toss-up 300 rows ahead."""
    rng = np.random.default_rng(1)
    labels = np.repeat(rng.integers(2, size=300), 40).tolist()
    places = np.repeat(rng.random((300, 2)), 40, axis=0) + rng.normal(0, 0.001, (12_000, 2))
    values = delayed([orjson.dumps({"x": x, "y": y}) for x, y in zip(places.tolist(), labels, strict=True)], 300)
    whole = outputs_of(new_engine(learner="auto"), values)
    hits = [message["prediction"] == label for message, label in zip(whole[0], labels, strict=True)][6000:]
    assert np.mean([message["confidence"] for message in whole[0][6000:]]) == pytest.approx(0.5, abs=0.05)
    assert np.mean(hits) < 0.6
    assert outputs_of(new_engine(learner="auto"), values, [*range(0, 700, 7), 5000, 5100], restart=True) == whole


def test_the_memos_of_a_model_that_is_replaced_are_dropped_and_no_others():
    engine = new_engine(learner="auto")
    rows = [({"x": {"a": at % 2}, "y": at % 2}, key) for key in (b"k", b"kept") for at in range(50)]
    outputs_of(engine, [*rows, features(1), features(1, key=b"kept")])
    assert engine.join.rows.get(np.arange(2)).memos.any(axis=1).tolist() == [True, True]
    engine = restored(engine)
    engine.queue_edits({b"k": engine.models[b"kept"]})
    engine.adopt(engine.policy)
    assert restored(engine).join.rows.get(np.arange(2)).memos.any(axis=1).tolist() == [False, True]


def plainly(records, hold, wait):
    """The rules for label_on_expiry with dictionaries: what each key learns, and which offsets are rejected."""
    times = np.array([1000 * (START + second) for *_, second in records])
    watermarks = EventClock().advance(times, times > 0, [1000 * hold]).watermarks / 1000 - START
    waiting, early, ended, lessons, rejected = {}, {}, set(), {}, []
    for offset, ((message, key, time), now) in enumerate(zip(records, watermarks, strict=True)):
        while early and now - next(iter(early.values()))[0] > wait:
            rejected.append(early.pop(next(iter(early)))[1])
        while waiting and now - next(iter(waiting.values()))[0] > hold:
            oldest = next(iter(waiting))
            _, a, y = waiting.pop(oldest)
            lessons.setdefault(oldest[0], []).append((a, y or "ok"))
        name, y = (key, message["id"]), message.get("y")
        if y and name in waiting:
            rejected += [offset] * (waiting[name][2] == y)
            waiting[name][2] = y
        elif y and (name in ended or name in early):
            rejected.append(offset)
        elif y:
            early[name] = time, offset, y
        elif not (name in waiting and waiting[name][2]):
            waiting.pop(name, None)
            ended.add(name)
            waiting[name] = [time, message["x"]["a"], early.pop(name, [None] * 3)[2]]
    return {key: taught(*rows) for key, rows in lessons.items()}, rejected


def random_records(rng, shapes, count=80):
    for second in rng.integers(0, 3, count).cumsum().tolist():
        x, y = {"x": {"a": rng.random()}}, {"y": ["fraud", "odd"][rng.integers(2)]}
        message = {"id": int(rng.integers(14))} | [x, x, y, y, x | y, x | y | {"id": None}][rng.integers(shapes)]
        yield message, [b"a", b"b"][rng.integers(2)], second


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_any_order_of_rows_and_labels_follows_the_rules(seed):
    records = [({"id": "first", "x": {"a": 0}}, b"a", 0), *random_records(np.random.default_rng(seed), 4)]
    rejects = outputs_of(engine := new_engine(EXPIRING, hold_seconds=12, early_label_seconds=5), records)[2]
    models = {key: tree_of(learner_of(engine, key)) for key in engine.models}
    assert (models, [reject["offset"] for reject in rejects]) == plainly(records, 12, 5)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 80), max_size=10), st.sampled_from([900, 10**6]))
def test_outputs_depend_neither_on_batches_nor_on_blocks_nor_on_restarts(seed, cuts, budget):
    records = list(random_records(np.random.default_rng(seed), 6))
    routes = [EXPIRING | {"keys": "a", "positive": "fraud", "alert_rate": 0.3}]
    policy = {"hold_seconds": 12, "early_label_seconds": 5, "held_bytes": budget, "metrics_every": 2, "routes": routes}
    whole = outputs_of(new_engine(**policy), records)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "_BLOCK_BYTES", 150)
        patch.setattr(store, "_LEAST_TO_COMPACT", 300)
        patch.setattr(join, "_LEAST_TO_FORGET", 0)
        assert outputs_of(new_engine(**policy), records, cuts, restart=True) == whole
        assert outputs_of(new_engine(**policy), records, range(0, 80, 3)) == whole
