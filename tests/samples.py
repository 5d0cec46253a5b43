"""Rows for the learners' tests, and a way to compare runs bit for bit."""

import numpy as np

from driftwell.generators import SyntheticStream
from driftwell.models.core.batch import from_records
from driftwell.models.core.snapshot import pack, unpack


def synthetic(family, concepts, rows_per_concept, seed=1, width=1):
    chunks = list(SyntheticStream(family, concepts, rows_per_concept, width).chunks(seed))
    xs = [x for chunk in chunks for x in chunk.features.to_pylist()]
    return xs, [y for chunk in chunks for y in chunk.labels.to_pylist()]


def unruly(count, seed=1):
    """Recurring drift, with features, categories and classes that keep arriving, gaps, and unlabelled rows."""
    rng = np.random.default_rng(seed)
    xs, ys = [], []
    for row in range(count):
        a, b, noise = rng.random(3).tolist()
        x = {"a": a, "b": 1000 * b, "shop": f"s{rng.integers(2 + row // 150)}", "flag": a > 0.7}
        x[f"late{row // 1100}"] = noise if row % 3 else "text"
        x["deep"] = {"list": [noise, row % 5]}
        y = (a > b) ^ (row // 1500 % 2 == 1)
        if noise < 0.03:
            y = ["rare", 1, "1"][row * 3 // count]
        if rng.random() < 0.1:
            x[list(x)[rng.integers(5)]] = None
        xs.append(x)
        ys.append(None if rng.random() < 0.05 else y)
    return xs, ys


def trace(learner, xs, ys):
    """Everything that a learner says about the rows, in a form that compares exactly."""
    said = []
    for step in learner.steps(from_records(xs, ys), probabilities=True):
        rows = [[*(column.tolist() for column in answer)] for answer in zip(*step.answers[:4], strict=True)]
        for position, event in step.events:
            rows[position].append(event)
        said += rows
    return said


def reloaded(value):
    blobs = pack(value)
    return unpack(blobs[0].digest, {blob.digest: blob.data for blob in blobs}.__getitem__)


def fingerprint(value):
    return pack(value)[0].digest


def accuracy(learner, xs, ys, last=None):
    predictions = learner.test_then_train(xs, ys).predictions
    return np.mean([prediction == y for prediction, y in zip(predictions, ys, strict=True)][-(last or 0) :])


def rare_positives(rows_per_concept, concepts, seed=1, features=8):
    """One row in 200 is positive. Those gather round a point, which moves at each change; nothing else does."""
    rng = np.random.default_rng(seed)
    rows = rows_per_concept * concepts
    table, labels = rng.normal(size=(rows, features)), (rng.random(rows) < 0.005).astype(int)
    centres = rng.normal(size=(concepts, features))
    centres *= 3.5 / np.linalg.norm(centres, axis=1, keepdims=True)
    return table + labels[:, None] * centres.repeat(rows_per_concept, axis=0), labels
