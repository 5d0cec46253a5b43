import numpy as np
import orjson
import pytest

from driftwell.models import DriftwellError, HoeffdingTree
from driftwell.pipeline.engine import Policy, RecordBatch, consequences
from driftwell.pipeline.engine.decide import AlertQuota
from driftwell.pipeline.settings import load_settings
from tests.engines import causes, learner_of, new_engine, outputs_of, restored
from tests.rig import drifting_values
from tests.samples import fingerprint

RECORD = {"ref": "p1", "pay": {"sum": "12.5", "mcc": 5411, "tags": ["a"]}, "out": {"is": "ok"}, "note": "n"}
PAY = {"pay.sum": "12.5", "pay.mcc": 5411, "pay.tags.0": "a"}


@pytest.mark.parametrize(
    ("route", "x"),
    [
        ({"features": "pay"}, RECORD["pay"]),
        ({"features": ["pay", "absent.too"]}, PAY),
        ({"features": ["pay.mcc", "note"]}, {"pay.mcc": 5411, "note": "n"}),
        ({"features": "."}, PAY | {"note": "n"}),
        ({"features": ["ref", "out.is", "note"]}, {"note": "n"}),
        ({"features": ["out", "note"]}, {"note": "n"}),
        ({"features": ".", "ignore": ["pay.t*s", "note", "pay.sum"]}, {"pay.mcc": 5411}),
        (
            {"features": "pay", "schema": {"sum": "number", "mcc": "category"}},
            {"sum": 12.5, "mcc": "5411", "tags": ["a"]},
        ),
    ],
)
def test_a_route_finds_the_features_and_never_takes_the_label_or_id_for_one(route, x):
    routed, plain = new_engine(route | {"label": "out.is", "id": ["absent", "ref"]}), new_engine()
    assert outputs_of(routed, [RECORD] * 2) == outputs_of(plain, [{"id": "p1", "x": x, "y": "ok"}] * 2)
    assert fingerprint(learner_of(routed)) == fingerprint(learner_of(plain))


def test_each_key_is_read_by_its_own_route_and_what_does_not_fit_is_rejected():
    engine = new_engine({"keys": "pay-*", "features": "pay", "schema": {"sum": "number"}, "ignore": ["big"]})
    plain, large = {"x": [1], "y": 1}, {"pay": {"sum": "", "big": [0] * 9000}}
    records = [(plain, b"other"), (large, b"pay-1"), (plain, b"pay-1"), ({"pay": {"sum": "1,5"}}, b"pay-1")]
    predictions, _, rejects = outputs_of(engine, [*records, ({"pay": {"sum": "inf"}}, b"pay-1"), (b"[]", b"pay-1")])
    assert len(predictions) == 2
    assert [reject["reason"][:44] for reject in rejects[:3]] == [
        "pay: missing, and a label on its own needs i",
        "x.sum: the schema says a number, got '1,5'",
        "x.sum: infinite",
    ]
    assert len(rejects) == 4


def test_one_model_for_the_partition_with_the_id_in_the_records_key():
    engine = new_engine({"model_per": "partition", "features": ".", "id": "@key", "label": "is", "label_only": True})
    records = [({"a": 1}, b"p1"), ({"a": 2}, b"p2"), ({"is": True, "a": 9}, b"p1"), ({"a": 1}, b"p3")]
    predictions, _, rejects = outputs_of(engine, records)
    assert [(message["key"], message["id"], message["prediction"]) for message in predictions] == [
        (b"p1", "p1", None),
        (b"p2", "p2", None),
        (b"p3", "p3", None),  # it has had late labels of one class only
    ]
    assert (rejects, list(engine.models)) == ([], [None])
    assert fingerprint(learner_of(engine, None)) == fingerprint(HoeffdingTree().partial_fit([{"a": 1}], [True]))
    (prediction,) = outputs_of(engine, [({"is": False}, b"p2"), ({"a": 1}, b"p4")])[0]
    assert prediction["prediction"] is True


@pytest.mark.parametrize(
    ("settings", "label", "mistaken"),
    [
        ({}, {}, False),
        ({}, {"a": 5}, True),
        ({"label_only": True}, {"a": 5}, False),
        ({"label_on_expiry": 0}, {"a": 5}, False),
    ],
)
def test_a_label_whose_fields_look_like_features_is_told_apart_or_warned_of(settings, label, mistaken):
    engine = new_engine({"features": ".", "label": "out.is"} | settings)
    predictions, events, _ = outputs_of(engine, [{"id": 1, "a": 1, "b": 2}, {"id": 1, "out": {"is": 1}} | label])
    assert (len(predictions), causes(events)) == ((2, ["label_with_other_features"]) if mistaken else (1, []))


def test_a_shared_model_keeps_its_routes_learner():
    engine = new_engine({"keys": "s[0-9]", "model_per": "partition", "learner": "cdcms"})
    outputs_of(engine, [({"x": [1], "y": 1}, key) for key in (b"s1", b"s2", b"own")])
    found = {key: (type(model := learner_of(engine, key)).__name__, model.n_learnt) for key in engine.models}
    assert found == {b"s[0-9]": ("CDCMS", 2), b"own": ("HoeffdingTree", 1)}


def test_a_shared_model_follows_its_own_route_though_an_earlier_pattern_matches_its_name():
    shared = {"keys": "sensor-*", "model_per": "partition", "learner": "cdcms", "positive": 1}
    engine = new_engine(routes=[{"keys": "sensor-?"}, shared])
    predictions, _, _ = outputs_of(engine, [({"x": [1], "y": 1}, b"sensor-42")] * 2)
    assert (type(learner_of(engine, b"sensor-*")).__name__, "score" in predictions[1]) == ("CDCMS", True)


def test_a_batch_is_read_again_under_a_policy_whose_label_differs_only_in_type():
    engine, newer = new_engine({"label_value": 1}), Policy(routes=[{"label_value": True}])
    values = [b'{"id": 1, "x": [1]}', b'{"id": 1, "y": "any"}']
    engine.replay(RecordBatch.decode(newer, [0, 1], [b"k"] * 2, values, [0, 0]))
    assert repr(learner_of(engine).encoder.classes) == "[1]"


def test_a_schema_can_declare_text_or_keep_a_sentence_whole():
    def words(kind, value):
        policy = Policy(routes=[{"schema": {"s": kind}}])
        batch = RecordBatch.decode(policy, [0], [None], [orjson.dumps({"x": {"s": value}})], [0]).content.batch
        return len(batch.cells.values) - 1

    assert (words("text", "refund"), words("category", "New York")) == (1, 0)


@pytest.mark.parametrize("rate", [0.002, 0.01, 0.2])
@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_an_alert_rate_flags_about_that_share_of_the_highest_scores_even_when_they_jump(rate, decimals):
    scores = np.random.default_rng(1).beta(1, 30, 60_000)
    scores = np.concatenate([scores[:30_000], 0.5 + scores[30_000:45_000], scores[45_000:]]).round(decimals)
    flags = AlertQuota().flag(scores, np.ones(len(scores), bool), rate)
    assert flags[:30_000].mean() == pytest.approx(rate, rel=0.2)
    assert flags.reshape(-1, 1500).sum(axis=1).max() <= 1500 * rate + 30
    assert scores[5000:30_000][flags[5000:30_000]].min() >= np.quantile(scores[:30_000], 1 - 2 * rate, method="lower")


def test_a_routes_alert_rate_decides_the_predictions_and_with_a_threshold_is_a_cap():
    values = drifting_values(6000, family="sea")
    route = {"positive": orjson.loads(values[0])["y"], "alert_rate": 0.05}

    def flagged(more, *cuts):
        predictions = outputs_of(new_engine(route | more), values, cuts, restart=True)[0]
        return [message["score"] for message in predictions[1000:] if message["prediction"] == route["positive"]]

    alone = flagged({})
    assert 200 < len(alone) < 280
    assert flagged({}, 7, 100, 3001) == alone
    assert 200 < len(flagged({"threshold": 0.5})) < 280
    high = float(np.quantile(alone, 0.8))
    assert 0 < len(few := flagged({"threshold": high})) < 100 and min(few) >= high


def test_the_threshold_decides_the_prediction_and_the_metrics():
    values = drifting_values(1000, family="sea")
    positive = orjson.loads(values[0])["y"]
    plain, _, _ = outputs_of(new_engine(probabilities=True), values)
    predictions, (metrics,), _ = outputs_of(new_engine({"positive": positive, "threshold": 0.1}), values)
    assert (predictions[0]["score"], predictions[0]["prediction"], "score" in plain[1]) == (None, None, False)
    for message, other in zip(predictions[1:], plain[1:], strict=True):
        chances = {entry["label"]: entry["probability"] for entry in other["probabilities"]}
        assert message["score"] == pytest.approx(chances[positive], abs=1e-6)
        assert (message["prediction"] == positive) == (message["score"] >= 0.1)
        assert message["confidence"] == pytest.approx(chances[message["prediction"]], abs=1e-6)
    assert sum(a["prediction"] != b["prediction"] for a, b in zip(predictions, plain, strict=True)) > 50
    assert metrics["accuracy"] == np.mean([message["prediction"] == message["y"] for message in predictions])


def test_new_keys_start_from_a_saved_model_which_the_checkpoint_keeps(tmp_path):
    HoeffdingTree().partial_fit([[0], [1]] * 9, ["a", "b"] * 9).save(tmp_path / "seed")
    (tmp_path / "app.toml").write_text('[[routes]]\nkeys = "shop-*"\nstart_from = "seed"')
    engine = new_engine(routes=load_settings(tmp_path / "app.toml").routes)
    outputs_of(engine, [({"x": [1], "y": "c"}, b"shop-1")])
    engine = restored(engine)
    (tmp_path / "seed").unlink()
    predictions, _, _ = outputs_of(engine, [({"x": [1]}, b"shop-2"), ({"x": [1]}, b"other")])
    assert [message["prediction"] for message in predictions] == ["b", None]
    assert [learner_of(engine, key).n_learnt for key in engine.models] == [19, 18]


def test_a_change_of_a_route_is_named_with_what_follows_from_it():
    old, new = Policy(routes=[{"positive": 1}]), Policy(routes=[{"positive": True, "ignore": ["a"]}], hold_seconds=5)
    assert (changes := new.changes_from(old)) == ["hold_seconds", "ignore", "positive"]
    assert "a feature that has gone is missing" in consequences(changes)
    assert not Policy(routes=[{"positive": True}]).same_as(old)
    assert old.changes_from(Policy(**old.model_dump())) == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("threshold = 0.5", "a threshold needs a positive label"),
        ("alert_rate = 0.5", "an alert_rate needs a positive label"),
        ("positive = 1.5", "routes.0.positive: expected an integer"),
        ('schema = { a = "float" }', "routes.0.schema.a"),
        ('start_from = "m"\nlearner = "htnb"', "start_from brings its own learner"),
        ("features = []", "routes.0.features"),
    ],
)
def test_a_route_that_makes_no_sense_is_refused(tmp_path, line, cause):
    (tmp_path / "app.toml").write_text(f"[[routes]]\n{line}")
    with pytest.raises(DriftwellError, match=cause):
        load_settings(tmp_path / "app.toml")


def test_a_new_app_at_the_latest_offset_and_a_route_that_changes_across_a_crash(new_app):
    values = [value.replace(b'"x"', b'"data"') for value in drifting_values(3000)]
    routes = [{"features": "data"}], [{"features": "data", "ignore": ["salary"]}]
    with new_app(learner="htnb", routes=routes[0], start_at="latest", checkpoint_work_seconds=999) as app:
        app.send([b"from before"] * 10)
        worker = app.worker().ready()
        for part in values[:1000], values[1000:2000]:
            app.send(part)
            app.catch_up()
        worker.kill()
        switched_at = app.ends()
        app.send(values[2000:])
        worker = app.worker(routes=routes[1])
        app.catch_up()
        assert "new ignore from offset 1005. Existing models keep all that they have learnt" in worker.log
        assert "with 0 offsets to replay" not in worker.log
        app.forget_input([5, 5])
        counts = app.assert_exact(switch=(Policy(learner="htnb", routes=routes[1]), switched_at))
        assert (counts["predictions"], counts["rejects"]) == (3000, 0)
