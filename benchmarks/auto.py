"""What `auto` is judged on besides its speed: accuracy, each part's worth, rare classes and its longest pause."""

import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
from river import datasets
from river.datasets import synth
from river.forest import ARFClassifier
from sklearn.metrics import average_precision_score

from driftwell.generators import Rows, Source, open_source
from driftwell.models import Auto
from driftwell.models.auto.learner import PARTS
from driftwell.models.core.batch import from_matrix
from driftwell.pipeline.engine.warm_up import warm_up
from driftwell.pipeline.evaluation import Input
from tests.samples import rare_positives

from .java import FORESTS, run_moa, write_arff
from .learners import summary_of
from .table import Table

_ROWS = 30_000
# No default was chosen with these in view.
_HELD_OUT = {
    "Bananas": datasets.Bananas,
    "Image segments": datasets.ImageSegments,
    "Phishing": datasets.Phishing,
    "Shuttle": datasets.Shuttle,
    "Hyperplane": lambda: synth.Hyperplane(seed=1, n_drift_features=5, mag_change=0.001),
    "LED with drift": lambda: synth.LEDDrift(1, 0.1, irrelevant_features=True, n_drift_features=4),
    "Moving RBF": lambda: synth.RandomRBFDrift(1, 2, n_classes=4, change_speed=0.001, n_drift_centroids=25),
    "Two random trees": lambda: synth.ConceptDriftStream(
        synth.RandomTree(1, 1, n_classes=3), synth.RandomTree(2, 2, n_classes=3), position=15_000, width=1000, seed=1
    ),
    "Waveform": lambda: synth.Waveform(1, has_noise=True),
}


def held_out() -> None:
    table, scores = Table("stream", "rows", "`auto`", "`cdcms`", *(f"MOA's {name.upper()}" for name in FORESTS)), []
    for name, dataset in _HELD_OUT.items():
        xs, ys = zip(*islice(dataset(), _ROWS), strict=True)
        columns = {f"x{place}": [float(x[feature]) for x in xs] for place, feature in enumerate(xs[0])}
        rows = Rows(pa.record_batch(columns), pa.array(map(str, ys)))
        accuracies = [summary_of(learner, [Input.of(rows)])["accuracy"] for learner in ("auto", "cdcms")]
        with tempfile.TemporaryDirectory() as folder:
            arff = write_arff(Source(name, len(rows), lambda rows=rows: iter([rows])), Path(folder))
            accuracies += [run_moa(arff, forest)[0]["accuracy"] for forest in FORESTS.values()]
        scores.append(accuracies)
        table.add(name, f"{len(rows):,}", *(f"{100 * accuracy:.2f}" for accuracy in accuracies))
    table.add("mean", "", *(f"{100 * mean:.2f}" for mean in np.mean(scores, axis=0)))


def ablation(sources: list[str]) -> None:
    """Means over the sources."""
    inputs = [[*map(Input.of, open_source(source).chunks())] for source in sources]
    table = Table("without", "faded accuracy", "accuracy", "calibration error")
    for part in None, *PARTS:
        runs = [summary_of("auto", rows, without=part) for rows in inputs]
        means = [fmean(run[name] for run in runs) for name in ("faded_accuracy", "accuracy", "calibration_error")]
        table.add(part or "nothing", f"{100 * means[0]:.2f}", f"{100 * means[1]:.2f}", f"{means[2]:.3f}")


def rare_classes(rows_per_concept: int = 50_000, concepts: int = 4) -> None:
    table = Table("seed", "`auto`'s average precision", "River's ARF's", "ratio", "each change's delays")
    for seed in range(2, 5):
        features, labels = rare_positives(rows_per_concept, concepts, seed)
        xs, learners = [dict(enumerate(row)) for row in features.tolist()], (Auto(), ARFClassifier(seed=seed))
        ours, theirs = (average_precision_score(labels, _scores(learner, xs, labels.tolist())) for learner in learners)
        delays = [[] for _ in range(concepts)]
        for event in learners[0].events_:
            if event["type"] == "drift":
                delays[event["n"] // rows_per_concept].append(event["n"] % rows_per_concept)
        table.add(
            seed, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.1f}x", f"{delays[1:]}; before any: {delays[0]}"
        )


def _scores(learner: Auto | ARFClassifier, xs: list[dict], ys: list[int]) -> list[float]:
    scores = []
    for x, y in zip(xs, ys, strict=True):
        scores.append(learner.predict_proba_one(x).get(1, 0.0))
        learner.learn_one(x, y)
    return scores


def longest_pause(features: int = 50) -> None:
    """The slowest single row, which is one that a refit follows."""
    table, rng = Table("features", "classes", "longest row, ms"), np.random.default_rng(1)
    warm_up(["auto"], print)
    for classes in 2, 20, 200:
        labels = rng.integers(classes, size=30_000)
        batch = from_matrix(
            rng.normal(size=(classes, features))[labels] / 3 + rng.normal(size=(30_000, features)), labels
        )
        learner, longest = Auto(), 0.0
        for row in np.arange(batch.size)[:, None]:
            began = time.perf_counter()
            learner.step(batch, row)
            longest = max(longest, time.perf_counter() - began)
        table.add(features, classes, f"{1000 * longest:.0f}")
