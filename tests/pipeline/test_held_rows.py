"""What held rows take, in a checkpoint and of their budget, and what happens beyond it."""

import numpy as np
import orjson
import pytest

from driftwell.pipeline.engine import CheckpointStore
from driftwell.pipeline.engine.join import pack_join
from driftwell.pipeline.engine.join.index import REMEMBERED
from tests.engines import answer, causes, new_engine, outputs_of, restored
from tests.pipeline.test_late_labels import EXPIRING, features, label, learnt, outcomes, ticks


def hold_many(engine, identifiers):
    table = np.random.default_rng(identifiers[0]).random((len(identifiers), 10)).tolist()
    xs = [dict(zip("abcdefghij", x, strict=True)) for x in table]
    return answer(engine, [orjson.dumps({"id": at, "x": x}) for at, x in zip(identifiers, xs, strict=True)])


def label_many(engine, identifiers):
    return answer(engine, [b'{"id":%d,"y":%d}' % (at, at % 7 < 3) for at in identifiers]).rejects.values


def stored_bytes(engine):
    return sum(len(blob.data) for blob in pack_join(engine.join))


def test_a_row_of_ten_features_takes_100_bytes():
    engine = new_engine(held_bytes=20_000 * 100 + 1000)
    assert causes(map(orjson.loads, hold_many(engine, range(20_000)).events.values)) == []
    assert engine.join.held_rows == 20_000 and stored_bytes(engine) < 20_000 * 100


def test_a_checkpoint_writes_held_rows_once_even_while_labels_come_for_them():
    engine, store = new_engine(), CheckpointStore(0, [])
    hold_many(engine, range(50_000))
    first = store.save(engine, 1)
    hold_many(engine, range(50_000, 50_500))
    assert not label_many(engine, range(0, 50_000, 100))
    sizes = [sum(len(chunk.value) for chunk in checkpoint.writes) for checkpoint in (first, store.save(engine, 2))]
    assert sizes[1] < sizes[0] / 30


def test_the_few_rows_that_stay_unlabelled_do_not_keep_the_many_in_memory():
    engine, rows = new_engine(), 2 * REMEMBERED + 40_000
    for start in range(0, rows, 20_000):
        hold_many(engine, range(start, start + 20_000))
        assert not label_many(engine, [at for at in range(max(0, start - 20_000), start) if at % 100])
    assert len(engine.join.held) < 1.6 * REMEMBERED
    assert stored_bytes(engine) < 9e6
    engine = restored(engine)
    assert not label_many(engine, range(0, rows, 100))
    assert len(label_many(engine, [1, rows - 30_001])) == 1  # the first is forgotten, so it waits


@pytest.mark.parametrize("route", [EXPIRING, None])
def test_a_full_budget_holds_a_fair_sample_for_the_whole_wait(route):
    ys = outcomes(20_000)
    timed = [(at, features(at, at, a=float(at))) for at in range(20_000)]
    late = {"fraud": 2900} if route else {"fraud": 2900, "ok": 5}
    timed += [(at + late[y], label(at, at + late[y], y=y)) for at, y in enumerate(ys) if y in late]
    records = [record for _, record in sorted(timed, key=lambda pair: pair[0])] + ticks(30_000, 100)
    settings = {"hold_seconds": 3000, "held_bytes": 46 * 1000}
    rows = learnt(new_engine(route, **settings), records)
    assert all(ys[int(a)] == y for a, y in rows)
    assert np.mean([y == "fraud" for _, y in rows]) == pytest.approx(0.1, abs=0.012)
    assert np.histogram([a for a, _ in rows], 10)[0].min() > 400
    _, events, rejects = outputs_of(new_engine(route, **settings), records[:9000])
    assert "held_rows_pushed_out" in causes(events)
    assert np.mean(["held_bytes" in reject["reason"] for reject in rejects]) > 0.9


def test_the_sample_grows_again_when_the_load_has_passed():
    engine = new_engine(EXPIRING, hold_seconds=100, held_bytes=46 * 300)
    outputs_of(engine, [features(at) for at in range(9000)])
    rows = learnt(engine, [features(f"calm-{at}", at, a=float(at)) for at in range(1, 12_000)])
    assert [a for a, _ in rows][-1000:] == list(range(int(rows[-1][0]) - 999, int(rows[-1][0]) + 1))


def test_rows_whose_labels_are_long_overdue_make_room_first():
    records = []
    for at in range(5000):
        records += [features(at, a=float(at)), *[label(at - 20, y=at % 20)] * (at % 10 == 0 and at >= 20)]
    assert len(learnt(new_engine(held_bytes=46 * 300), records)) == 498


@pytest.mark.parametrize(("length", "names"), [(900, 20), (50, 200)])
def test_distinct_feature_names_count_towards_the_budget(length, names):
    engine, rng = new_engine(held_bytes=2**20), np.random.default_rng(1)
    for start in range(0, 800, 40):
        xs = [{rng.bytes(length // 2).hex(): 1 for _ in range(names)} for _ in range(40)]
        answer(engine, [orjson.dumps({"id": start + at, "x": x}) for at, x in enumerate(xs)])
    assert engine.join.held_rows > 20 and stored_bytes(engine) < 2 * 2**20
