"""The checkpoint and the export that release 0.3.0 wrote, and the records before and after them.

`python -m tests.pipeline.saved_state` writes them into `released/` for the installed release. Those files never change,
and must open in every later release.
"""

import json
import zipfile
from collections import Counter
from importlib.metadata import version
from pathlib import Path

from driftwell.pipeline.engine import CheckpointStore, Chunk, Engine, Policy
from driftwell.pipeline.management.files import Bundle, Partition, write_bundle
from tests.engines import learner_of, outputs_of
from tests.models.saved_models import make_payments

RELEASED = Path(__file__).with_name("released")
HISTORY_ROWS = 2400  # one a second
HOLD_SECONDS = 400
REPORT_DELAY = 50
BROKEN_ROWS = range(1900, HISTORY_ROWS)  # their amounts are 1,000 times too large
SETTINGS = {
    "hold_seconds": HOLD_SECONDS,
    "idle_seconds": 2500,
    "metrics_every": 500,
    "routes": [
        {"keys": "shop", "label_on_expiry": "ok", "positive": "fraud", "alert_rate": 0.1, "explain": 2},
        {"keys": "seeded-*", "start_from": "tests/models/saved-0.3.0/htnb.driftwell"},
        {"keys": "*", "learner": "htnb"},
    ],
}


def make_records(start_second, stop_second):
    """Payments of the key `shop`, whose frauds are reported `REPORT_DELAY` seconds later."""
    xs, ys = make_payments(stop_second)
    records = []
    for second in range(start_second, stop_second):
        x = xs[second]
        if second in BROKEN_ROWS:
            x = x | {"amount": 1000 * x["amount"]}
        records.append(({"id": second, "x": x}, b"shop", second))
        reported_id = second - REPORT_DELAY
        if reported_id >= 0 and ys[reported_id] == "fraud":
            records.append(({"id": reported_id, "y": "fraud"}, b"shop", second))
    return records


def build_engine():
    """An engine with held rows, an early label and an open `input_drift` event. Also returns its offset."""
    keys = b"idle", b"to-reset", b"seeded-1"
    records = [({"x": {"a": row % 7}, "y": "low"}, key, 0) for key in keys for row in range(20)]
    records += make_records(0, HISTORY_ROWS)
    records.append(({"id": HISTORY_ROWS, "y": "fraud"}, b"shop", HISTORY_ROWS - 1))
    engine = Engine(0, Policy(**SETTINGS))
    outputs_of(engine, records)
    return engine, len(records)


def describe_state(engine):
    return {
        "gauges": engine.gauges,
        "early_labels": engine.join.early_labels,
        "pending_edits": engine.pending_edits,
        "n_learnt": {key.decode(): learner_of(engine, key).n_learnt for key in engine.models},
    }


def predict_payments(engine):
    """The probabilities of fraud for the next payments. They do not depend on when held rows expire."""
    xs, _ = make_payments(HISTORY_ROWS + 30)
    learner = learner_of(engine, b"shop")
    return [round(learner.predict_proba_one(x)["fraud"], 4) for x in xs[HISTORY_ROWS:]]


def describe_continuation(engine):
    """Apply the pending edits and process the next records."""
    engine.adopt(engine.policy)
    _, events, rejects = outputs_of(engine, make_records(HISTORY_ROWS, 2 * HISTORY_ROWS))
    event_counts = Counter(f"{event['type']} {event.get('state') or event['key']}" for event in events)
    return {
        "events": event_counts,
        "erasures": [event["message"] for event in events if event["type"] == "erasure"],
        "rejects": [reject["reason"] for reject in rejects],
    }


def read_checkpoint(file_name):
    """The engine and the offset of a checkpoint in `released/`."""
    with zipfile.ZipFile(RELEASED / file_name) as archive:
        chunks = []
        for name in archive.namelist():
            table, key = name.split(":")
            chunks.append(Chunk(table, key.encode(), archive.read(name)))
    store = CheckpointStore(0, chunks)
    return store.load(*store.manifests())


def write_state(release):
    engine, offset = build_engine()
    bundle = Bundle("payments", [Partition(engine.models, engine.join, offset)])
    write_bundle(bundle, RELEASED / f"{release}-export-all.models")
    engine.queue_edits({b"imported": engine.models[b"seeded-1"], b"to-reset": None}, None, [("card", "c7")])
    with zipfile.ZipFile(RELEASED / f"{release}-checkpoint.zip", "x") as archive:
        for table, key, value in CheckpointStore(0, []).save(engine, offset).writes:
            archive.writestr(f"{table}:{key.decode()}", value)
    write_results(release)


def write_results(release):
    engine, offset = read_checkpoint(f"{release}-checkpoint.zip")
    expected = {"offset": offset, "state": describe_state(engine), "scores": predict_payments(engine)}
    expected["continuation"] = describe_continuation(engine)
    (RELEASED / f"{release}-checkpoint.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    write_state(version("driftwell"))
