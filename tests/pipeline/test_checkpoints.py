import numpy as np
import orjson
import pytest

from driftwell.models import SnapshotError
from driftwell.pipeline.engine import CHUNK_BYTES, CheckpointStore, Engine, Policy
from tests.engines import answer, learner_of, new_engine, restored
from tests.rig import drifting_values
from tests.samples import fingerprint


class Changelog(dict):
    def apply(self, checkpoint, deletions=True):
        self.update({chunk.key: chunk for chunk in checkpoint.writes})
        for chunk in checkpoint.deletions if deletions else []:
            self.pop(chunk.key, None)
        return checkpoint

    def load(self, checkpoint):
        return CheckpointStore(0, self.values()).load(checkpoint.digest)


def learn(engine, values, keys):
    answer(engine, values, [keys[row % len(keys)] for row in range(len(values))])
    return engine


def state_of(engine):
    return [(key, fingerprint(entry.live())) for key, entry in engine.models.items()]


def size_of(chunks):
    return sum(len(chunk.value) for chunk in chunks)


def test_a_checkpoint_holds_every_key_and_the_policy():
    policy = Policy(learner="cdcms", parameters={"window_size": 50}, metrics_every=7)
    engine = learn(Engine(0, policy), drifting_values(4000), [None, b"", b"\xff/", b"None"])
    loaded, offset = (log := Changelog()).load(log.apply(CheckpointStore(0, []).save(engine, 4000)))
    assert (state_of(loaded), loaded.policy, offset) == (state_of(engine), policy, 4000)


def test_idle_keys_and_stored_concepts_are_not_written_again_even_by_the_next_owner():
    values, log = drifting_values(30_000), Changelog()
    engine = learn(Engine(0, Policy()), values[:3000], [b"%d" % key for key in range(300)])
    first = log.apply(CheckpointStore(0, []).save(learn(engine, values[:29_600], [b"busy"]), 1))

    store = CheckpointStore(0, log.values())
    engine, _ = store.load(first.digest)
    second = log.apply(store.save(learn(engine, values[29_600:29_610], [b"busy"]), 2))
    assert sum(chunk.table == "memory" for chunk in first.writes) > 30
    # The model and its window, a page, the manifest and the monitors.
    assert sorted(chunk.table for chunk in second.writes) == ["models"] * 3 + ["windows"] * 2
    assert len(second.deletions) == 5
    assert state_of(log.load(second)[0]) == state_of(engine)


def test_a_model_that_has_only_answered_is_not_written_again():
    keys, store = [b"%d" % key for key in range(100)], CheckpointStore(0, [])
    store.save(engine := learn(new_engine(), drifting_values(2000), keys), 1)
    writes = store.save(learn(engine, [b'{"x": {}}'] * 80, keys[20:]), 2).writes
    assert [chunk.table for chunk in writes] == ["models", "windows"]  # the manifest and the monitors


def test_an_earlier_owners_late_deletions_and_writes_harm_nothing():
    values, log = drifting_values(900), Changelog()
    zombie_store, zombie = CheckpointStore(0, []), learn(Engine(0, Policy()), values[:300], [b"k"])
    committed = log.apply(zombie_store.save(zombie, 300))
    log.apply(zombie_store.save(learn(zombie, values[300:600], [b"k"]), 600), deletions=False)  # never committed

    store = CheckpointStore(0, log.values())
    engine, _ = store.load(committed.digest)
    latest = log.apply(store.save(learn(engine, values[300:600], [b"k"]), 600))
    log.apply(zombie_store.save(learn(zombie, values[600:], [b"k"]), 900))
    assert state_of(log.load(latest)[0]) == state_of(engine)


@pytest.mark.parametrize("damage", [lambda value: value[:-1] + b"?", lambda _: b""])
def test_a_damaged_chunk_is_noticed_before_any_record_is_answered(damage):
    log = Changelog()
    checkpoint = log.apply(CheckpointStore(0, []).save(learn(Engine(0, Policy()), drifting_values(99), [b"k"]), 99))
    for key, chunk in list(log.items()):
        with pytest.raises(SnapshotError, match="missing or damaged"):
            Changelog(log | {key: chunk._replace(value=damage(chunk.value))}).load(checkpoint)


def test_a_large_model_is_cut_into_chunks():
    rng, engine, log = np.random.default_rng(1), Engine(0, Policy()), Changelog()
    answer(engine, [orjson.dumps({"x": x, "y": int(rng.integers(100))}) for x in rng.random((600, 300)).tolist()])
    checkpoint = log.apply(CheckpointStore(0, []).save(engine, 600))
    assert size_of(checkpoint.writes) > 4 * CHUNK_BYTES == 4 * max(len(chunk.value) for chunk in checkpoint.writes)
    assert state_of(log.load(checkpoint)[0]) == state_of(engine)


def test_every_setting_is_stored_and_an_unknown_one_stops_only_a_replay(monkeypatch):
    engine = learn(new_engine({"positive": 1, "alert_rate": 0.1}), drifting_values(9), [b"k"])
    assert restored(engine).policy.model_fields_set == set(Policy.model_fields)
    assert restored(engine).policy == engine.policy
    newer = engine.policy.model_dump() | {"future": 5}
    newer["routes"][0]["invention"] = 3
    model_dump = Policy.model_dump
    monkeypatch.setattr(Policy, "model_dump", lambda policy: newer if policy is engine.policy else model_dump(policy))
    loaded = restored(engine)
    with pytest.raises(SnapshotError, match="must replay under future, invention"):
        learn(loaded, drifting_values(1), [b"k"])
    assert loaded.adopt(engine.policy)
    assert learner_of(learn(loaded, drifting_values(1), [b"k"])).n_learnt == 10


def test_a_callers_own_value_is_kept_with_a_checkpoint():
    checkpoint = CheckpointStore(0, []).save(new_engine(), 0, {"$": [1]})
    (store := CheckpointStore(0, checkpoint.writes)).load(checkpoint.digest)
    assert store.extra == {"$": [1]}
