"""Events across a replay by another release, whose model finds the same drift at another row."""

from dataclasses import asdict

import orjson
from hypothesis import given
from hypothesis import strategies as st

from driftwell.pipeline.engine import Output
from driftwell.pipeline.partition import take_partition
from driftwell.pipeline.partition.answers import source_of
from driftwell.pipeline.partition.reconciling import SAME_DRIFT_WITHIN, EventReconciler
from driftwell.pipeline.partition.writer import read_changelogs
from tests.rig import drifting_values


def events(drift_at, verdict_after, start=0, end=10**9):
    both = ("drift", drift_at), ("new_concept", drift_at + verdict_after)
    return [(b"k", orjson.dumps({"type": kind, "n": n, "offset": n})) for kind, n in both if start <= n < end]


def kinds_published(old, new, crash, later=()):
    reconciler, before = EventReconciler(), events(*old, end=crash)
    reconciler.compare(before, events(*new, end=crash))
    reconciler = EventReconciler(**orjson.loads(orjson.dumps(asdict(reconciler))))
    after = [*events(*new, start=crash), *later]
    output = Output([0] * len(after), [value for _, value in after], [key for key, _ in after], [0] * len(after))
    return [
        orjson.loads(value)["type"] for value in [value for _, value in before] + reconciler.apply(output, crash).values
    ]


changes = st.tuples(st.integers(0, 100), st.integers(1, 100))


@given(changes, changes, st.integers(0, 200))
def test_a_drift_and_its_verdict_are_published_once_wherever_the_crash_falls(old, new, crash):
    assert kinds_published(old, new, crash, events(10_000, 10)) == ["drift", "new_concept"] * 2


def test_a_false_alarm_of_the_old_release_does_not_hide_a_later_drift():
    assert kinds_published((10, 10), (100 + SAME_DRIFT_WITHIN, 10), 50) == ["drift", "new_concept"] * 2


def test_a_worker_leaves_out_the_events_that_another_build_has_published_and_gives_those_that_it_missed(new_app):
    with new_app(partitions=1, learner="htnb", metrics_every=100) as app:
        app.send(drifting_values(1000), keys=2)
        with app.writer() as writer:
            state = take_partition(writer, read_changelogs(app.settings, 0))
            checkpoint = state.store.save(state.engine, 0, {"build": "0.1.0"})
            writer.commit(500, checkpoint.digest, checkpoint=checkpoint)
        producer = app.producer()
        for key, n in (b"key-0", 100), (b"key-0", 200), (b"key-0", 300), (b"key-1", 100):  # a replay finds two each
            event = {"type": "metrics", "partition": 0, "offset": 499, "n": n} | source_of(app.settings)
            producer.produce(app.settings.topic("events"), orjson.dumps(event), key)
        producer.flush()
        app.worker(learner="htnb", metrics_every=100)
        app.catch_up()
        found = [
            (record.key(), orjson.loads(record.value())["n"]) for record in app.records(app.settings.topic("events"))
        ]
        assert sorted(found) == [(key, n) for key in (b"key-0", b"key-1") for n in range(100, 600, 100)]
