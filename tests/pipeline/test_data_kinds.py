"""Every documented Python method and `models` command works on a model of each kind of data."""

import copy
import pickle

import numpy as np
import orjson
import pytest

from driftwell.models import LEARNERS, Learner
from driftwell.pipeline.cli.handlers import models as commands
from driftwell.pipeline.evaluation import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::driftwell.models.InputWarning")
ROW_COUNT = 2500  # enough for `auto` to fit its slow trees


def make_row(kind, rng):
    """Features and a label that follows from them."""
    entity = int(rng.integers(120))
    number = round(rng.random(), 3)
    is_positive = entity % 3 == 0
    match kind:
        case "dense":
            return {"a": number, "b": entity}, number > 0.6
        case "one id":
            return {"card": f"c{entity}"}, is_positive
        case "ids with few numbers":
            return {"card": f"c{entity}", "shop": f"s{rng.integers(90)}", "amount": number}, is_positive
        case "text":
            return {"note": f"order of item{entity % 6} by mail"}, is_positive
        case "sparse":
            return {f"tag{entity % 30}": 1, f"other{rng.integers(20)}": number}, is_positive
        case "many classes":
            return {"card": f"c{entity}", "amount": number}, f"queue-{entity % 12}"


def make_rows(kind):
    rng = np.random.default_rng(1)
    xs, ys = zip(*(make_row(kind, rng) for _ in range(ROW_COUNT)), strict=True)
    return list(xs), list(ys)


KINDS = "dense", "one id", "ids with few numbers", "text", "sparse", "many classes"
LEARNER_CASES = [pytest.param(name, marks=() if name == "auto" else pytest.mark.slow) for name in LEARNERS]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", LEARNER_CASES)
def test_the_python_methods_agree_with_each_other(name, kind, tmp_path):
    xs, ys = make_rows(kind)
    parameters = {"max_spheres": 100, "volume_samples": 60} if name == "droplets" else {}
    model = LEARNERS[name](**parameters).partial_fit(xs[:-100], ys[:-100])
    outcome = model.clone(include_attributes=True).test_then_train(xs[-100:], ys[-100:])
    for x, y, expected in zip(xs[-100:], ys[-100:], outcome.predictions, strict=True):
        assert model.predict_one(x) == expected
        assert sum(model.predict_proba_one(x).values()) == pytest.approx(0 if expected is None else 1)
        model.learn_one(x, y)

    feature_names = {feature for x in xs for feature in x}
    importance = model.feature_importance()
    assert importance.keys() == feature_names
    assert sum(importance.values()) == pytest.approx(1, abs=0.01) or name != "auto"
    assert {reason["feature"] for reason in model.explain_one(xs[0], ys[0])} <= feature_names

    probabilities = model.predict_proba(xs[:50])
    assert model.score(xs[:50], ys[:50]) == np.mean(model.predict(xs[:50]) == np.array(ys[:50]))
    model.save(tmp_path / "model")
    for other in Learner.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        np.testing.assert_array_equal(other.predict_proba(xs[:50]), probabilities)
    assert model.forget_entity("card", "c1") == (name == "auto" and "card" in feature_names)
    assert model.fit(xs[:200], ys[:200]).n_learnt == 200


@pytest.mark.parametrize("kind", KINDS)
def test_evaluate_learns_each_kind(kind, tmp_path):
    xs, ys = make_rows(kind)
    lines = [orjson.dumps({"x": x, "y": y}) for x, y in zip(xs, ys, strict=True)]
    (tmp_path / "rows.jsonl").write_bytes(b"\n".join(lines))
    summary = evaluate(tmp_path / "rows.jsonl", label_delay=20, score_from=1500).summary()
    assert (summary["rejects"], summary["scored"]) == (0, ROW_COUNT - 1500)
    assert summary["accuracy"] > 0.9


def test_the_models_commands_work_on_each_kind(new_app, tmp_path, capsys):
    with new_app(partitions=1) as app:
        producer = app.producer()
        for kind in KINDS:
            for x, y in zip(*make_rows(kind), strict=True):
                producer.produce(app.examples, orjson.dumps({"x": x, "y": y}), kind.encode())
        producer.flush()
        worker = app.worker()
        app.catch_up()
        for kind in KINDS:
            commands.show_model(app.settings, kind, None)
            shown = orjson.loads(capsys.readouterr().out)
            commands.export_model(app.settings, kind, None, tmp_path / "model")
            assert shown["importance"] == Learner.load(tmp_path / "model").feature_importance() != {}
            capsys.readouterr()
        worker.terminate()

        commands.export_all(app.settings, tmp_path / "all")
        commands.erase(app.settings, "card", "c1", yes=True)
        commands.reset(app.settings, None, None, yes=True)
        commands.import_file(app.settings, tmp_path / "all", None, None, yes=True)
        capsys.readouterr()
        commands.list_models(app.settings, as_json=True)
        listed = [orjson.loads(line) for line in capsys.readouterr().out.splitlines()]
        assert {model["key"]: model["n"] for model in listed} == dict.fromkeys(KINDS, ROW_COUNT)
