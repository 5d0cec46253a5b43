"""What a release stored must open whole in every later one. Never write the files in released/ again."""

import json

import pytest

from driftwell.pipeline.engine import Engine
from driftwell.pipeline.management.files import read_file
from driftwell.pipeline.management.placing import Placement, hashed_partition
from tests.engines import START, learner_of, outputs_of, restored
from tests.pipeline.saved_state import (
    RELEASED,
    describe_continuation,
    describe_state,
    predict_payments,
    read_checkpoint,
)
from tests.samples import synthetic


def test_a_checkpoint_with_auto_and_held_rows_opens_whole_and_goes_on():
    """After STAGGER's concepts 1, 2 and 1, five rows and a label wait, and an import is due. Never write it again."""
    engine, offset = read_checkpoint("checkpoint-format-1-auto.zip")
    auto = learner_of(engine, b"auto")
    assert (offset, auto.n_learnt, auto.concept, auto.remembered["concepts"]) == (15_006, 7500, 0, [0, 1])
    assert (engine.join.held_rows, engine.join.early_labels, [*engine.edits.imports]) == (5, 1, [b"cdcms-copy"])

    xs, ys = synthetic("stagger", [1, 2], 2500)
    assert (auto.predict(xs[:2500]) == ys[:2500]).all()
    messages = [{"id": at, "y": ys[at]} for at in range(5)] + [{"id": "early", "x": xs[0]}]
    messages += [{"x": x, "y": y} for x, y in zip(xs[2500:], ys[2500:], strict=True)]
    _, events, rejects = outputs_of(engine, [(message, b"auto", 30 - START) for message in messages])
    assert (auto.n_learnt, rejects) == (7500 + 6 + 2500, [])
    assert [(event["type"], event["concept"]) for event in events if event["type"] not in ("metrics", "answers")] == [
        ("drift", 0),
        ("recurrence", 1),
    ]


def test_a_checkpoint_of_format_1_opens_whole_and_goes_on():
    """The file holds two keys, after Sine's concepts 1, 2 and 1 in runs of 3,000 rows. Never write it again."""
    engine, offset = read_checkpoint("checkpoint-format-1.zip")
    cdcms, tree = (engine.models[key].live().learner for key in (b"cdcms", None))
    assert (offset, cdcms.n_learnt, tree.n_learnt) == (12_000, 9000, 3000)
    assert (cdcms.concept, cdcms.monitor.count, len(cdcms.memory.trees), len(cdcms.window)) == (0, 2, 6, 100)

    xs, ys = synthetic("sine", [1, 2], 1000, seed=9)
    assert (tree.predict(xs[:1000]) == ys[:1000]).mean() > 0.95
    assert (cdcms.predict(xs[:1000]) == ys[:1000]).mean() > 0.95
    events = outputs_of(engine, [({"x": x, "y": y}, b"cdcms") for x, y in zip(xs, ys, strict=True)])[1]
    assert [(event["type"], event["concept"]) for event in events if event["type"] not in ("metrics", "answers")] == [
        ("drift", 0),
        ("recurrence", 1),
    ]


def assert_payments_go_on(engine):
    """Nine payments and a sensor's row wait for labels, and one label for its features."""
    learnt = {key: learner_of(engine, key).n_learnt for key in (b"shop-1", b"sensor-*", b"seeded-1")}
    assert (learnt, engine.join.held_rows, engine.join.early_labels) == (
        {b"shop-1": 301, b"sensor-*": 30, b"seeded-1": 19},
        10,
        1,
    )
    records = [({"ref": ref, "outcome": "fraud"}, b"shop-1", 3) for ref in ("p0", "p5")]
    records += [({"id": 7, "y": 1}, b"sensor-2", 3), ({"id": "early", "x": {"a": 0}}, b"seeded-1", 3)]
    records += [({"pay": {"amount": 903.0, "mcc": 5401}}, b"shop-1", 700 + 10 * at) for at in range(40)]
    predictions, _, (reject,) = outputs_of(engine, records)
    assert reject["offset"] == 0  # that payment was learnt before
    assert (predictions[0]["prediction"], predictions[1]["prediction"]) == ("ok", "fraud")
    assert [learner_of(engine, key).n_learnt - count for key, count in learnt.items()] == [9, 1, 1]
    assert engine.join.held_rows == 0


def test_a_checkpoint_with_routes_held_rows_and_pending_edits_opens_whole():
    engine, offset = read_checkpoint("0.2.0-checkpoint-routes.zip")
    shop = engine.policy.routes[0]
    assert (offset, engine.policy.hold_seconds, shop.threshold, shop.types) == (645, 600, 0.3, {"mcc": "category"})
    engine = restored(engine)
    assert (engine.pending_edits, engine.adopt(engine.policy)) == (2, True)
    assert (b"doomed" in engine.models, learner_of(engine, b"imported").n_learnt) == (False, 18)
    assert outputs_of(engine, [({"x": {"a": 1}}, b"seeded-2", 2)])[0][0]["prediction"] == "fraud"
    assert_payments_go_on(engine)


def test_an_export_of_all_models_opens_whole_and_can_be_dealt_out_anew():
    bundle, policy = (
        read_file(RELEASED / "0.2.0-export-all.models"),
        read_checkpoint("0.2.0-checkpoint-routes.zip")[0].policy,
    )
    assert (bundle.topic, [part.offset for part in bundle.partitions]) == ("payments", [645, 2])
    spread = Placement(bundle, 5, policy)
    assert sum(join.held_rows for join in map(spread.join, range(5)) if join) == 11
    assert spread.join(hashed_partition(b"shop-1", 5)).held_rows >= 9
    placement, engine = Placement(bundle, 1, policy), Engine(0, policy)
    engine.queue_edits(placement.models[0], placement.join(0))
    assert_payments_go_on(restored(engine))


@pytest.fixture
def format_2_results():
    """What release 0.3.0 found in its own checkpoint, and how it continued from there."""
    return json.loads((RELEASED / "0.3.0-checkpoint.json").read_text())


def test_a_checkpoint_of_format_2_opens_whole_and_continues(format_2_results):
    engine, offset = read_checkpoint("0.3.0-checkpoint.zip")
    assert offset == format_2_results["offset"]
    assert describe_state(engine) == format_2_results["state"]

    assert predict_payments(engine) == pytest.approx(format_2_results["scores"], abs=1e-3)
    assert describe_continuation(restored(engine)) == format_2_results["continuation"]


def test_an_export_of_format_2_opens_whole_and_continues(format_2_results):
    bundle = read_file(RELEASED / "0.3.0-export-all.models")
    assert (bundle.topic, bundle.partitions[0].offset) == ("payments", format_2_results["offset"])
    policy = read_checkpoint("0.3.0-checkpoint.zip")[0].policy
    placement = Placement(bundle, 1, policy)
    engine = Engine(0, policy)
    engine.queue_edits(placement.models[0], placement.join(0))

    state = describe_state(engine)
    expected_state = format_2_results["state"]
    assert state["n_learnt"] == expected_state["n_learnt"]
    assert state["early_labels"] == expected_state["early_labels"]
    assert state["gauges"]["rows_waiting"] == expected_state["gauges"]["rows_waiting"]
    assert predict_payments(engine) == pytest.approx(format_2_results["scores"], abs=1e-3)

    actual = describe_continuation(restored(engine))
    expected = format_2_results["continuation"]
    assert actual["events"]["metrics b'shop'"] == expected["events"]["metrics b'shop'"]
    assert actual["rejects"] == []
