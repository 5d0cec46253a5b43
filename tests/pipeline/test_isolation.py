"""An unexpected exception in a stage rejects the record that causes it, and changes nothing else."""

import sys
from itertools import pairwise
from pathlib import Path

import orjson
import pytest

from driftwell.pipeline.engine import CheckpointStore, Isolator, RecordBatch, learning
from tests import faulty_stages
from tests.engines import START, learner_of, new_engine, restored
from tests.faulty_stages import DECODE_BUG, ENCODE_BUG, TRAINING_BUG, inject_bugs

CAUSES = {DECODE_BUG: "from_records", TRAINING_BUG: "run_model", ENCODE_BUG: "encode"}


def make_values(row_count, bugs):
    return [orjson.dumps({"x": {"a": bugs.get(row, row % 7)}, "y": row % 7 > 3}) for row in range(row_count)]


def process_isolated(engine, values, cuts=()):
    """The messages of each topic, and the engine. A record's time is its offset, in seconds."""
    isolator = Isolator(engine, {})
    topics = [], [], []
    for start, stop in pairwise([0, *cuts, len(values)]):
        offsets = range(start, stop)
        timestamps = [1000 * (START + offset) for offset in offsets]
        records = RecordBatch.decode(engine.policy, offsets, [b"k"] * len(offsets), values[start:stop], timestamps)
        for messages, output in zip(topics, isolator.process(records).outputs, strict=True):
            messages += map(orjson.loads, output.values)
            assert [offsets[row] for row in output.rows] == [orjson.loads(value)["offset"] for value in output.values]
    return topics, isolator.engine


def compute_digest(engine):
    return CheckpointStore(0, []).save(restored(engine), 0).digest


@pytest.mark.parametrize("cuts", [[], [5, 6, 20], range(1, 40)])
@pytest.mark.parametrize("bug", CAUSES)
def test_only_the_failing_records_are_rejected_whatever_the_batches(bug, cuts, monkeypatch):
    bugs = dict.fromkeys([0, 5, 6, 39], bug)
    values = make_values(40, bugs)
    invalid_values = [b"junk" if row in bugs else value for row, value in enumerate(values)]
    expected, expected_engine = process_isolated(new_engine(metrics_every=5), invalid_values)
    inject_bugs(monkeypatch.setattr)

    (predictions, events, rejects), engine = process_isolated(new_engine(metrics_every=5), values, cuts)
    assert (predictions, events) == expected[:2]
    assert compute_digest(engine) == compute_digest(expected_engine)
    assert [(reject["offset"], reject["value"].encode()) for reject in rejects] == [(row, values[row]) for row in bugs]
    assert {reject["reason"] for reject in rejects} == {
        f"Driftwell failed on this record with ArithmeticError: a bug in {CAUSES[bug]}"
    }


@pytest.mark.parametrize("cuts", [[], range(1, 60)])
def test_a_held_row_that_fails_when_it_expires_is_left_out_and_rejects_no_other_record(cuts, monkeypatch):
    inject_bugs(monkeypatch.setattr)
    values = [orjson.dumps({"id": row, "x": {"a": TRAINING_BUG if row == 3 else row}}) for row in range(60)]
    (predictions, (warning,), rejects), engine = process_isolated(
        new_engine({"label_on_expiry": "ok"}, hold_seconds=10), values, cuts
    )
    assert (len(predictions), rejects) == (60, [])
    assert (warning["cause"], "a bug in run_model" in warning["message"]) == ("expired_row_not_learnt", True)
    assert learner_of(engine).n_learnt == 60 - engine.join.held_rows - 1 > 30


def test_a_lack_of_memory_rejects_no_record(monkeypatch):
    def run_out_of_memory(*_):
        raise MemoryError

    monkeypatch.setattr(learning, "run_model", run_out_of_memory)
    with pytest.raises(MemoryError):
        process_isolated(new_engine(), make_values(5, {}))


def test_a_worker_rejects_the_failing_records_and_its_successor_has_the_same_model(new_app):
    command = [sys.executable, "-P", Path(faulty_stages.__file__), "worker"]
    bugs = {700: TRAINING_BUG, 1500: ENCODE_BUG}
    values = make_values(3000, bugs)
    with new_app(learner="htnb", partitions=1, checkpoint_work_seconds=999) as app:
        for part in values[:2000], values[2000:]:
            app.send(part, keys=1)
            worker = app.worker(command)
            app.catch_up()
            worker.kill()
        assert "isolate a record" in app.workers[0].log
        assert [reject["offset"] for reject in app.messages("rejects")] == list(bugs)
        actual = [(message["offset"], message["confidence"]) for message in app.messages("predictions")]

    invalid_values = [b"junk" if row in bugs else value for row, value in enumerate(values)]
    (predictions, _, _), _ = process_isolated(new_engine(), invalid_values)
    assert actual == [(message["offset"], message["confidence"]) for message in predictions]
