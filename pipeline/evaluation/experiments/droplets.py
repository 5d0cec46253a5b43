"""The Droplets paper's experiments: rule-preserving memory against a window, and both against full memory."""

from typing import Any, NamedTuple

import numpy as np

from ....generators import ConceptSequence, MovingRBF, RotatingHyperplane, Rows
from ....models.core.arrays import Array
from ...engine.engine import Engine
from ...engine.policy import Policy
from ...engine.results import ABSTAINED
from ..inputs import Input
from .parallel import run_all

ROWS, WARM_UP_ROWS = 1000, 100
SIZES = (20, 40, 60, 80, 100, 150, 200)
MEMORIES = ("rule-preserving", "window")
AGREEMENTS = ("same output", "prediction to abstention", "abstention to prediction", "another prediction")


def _sea(drifts: int) -> ConceptSequence:
    points = [ROWS * (drift + 1) // (drifts + 1) for drift in range(drifts)]
    return ConceptSequence("sea", [1 + stage % 4 for stage in range(drifts + 1)], ROWS, points)


STREAMS = {
    "rbf": MovingRBF(rows=ROWS, speed=0.0005),
    "hyperplane": RotatingHyperplane(rows=ROWS, speed=0.001),
    **{f"sea-{drifts}-drifts": _sea(drifts) for drifts in (0, 5, 20)},
}


class Scores(NamedTuple):
    """Shares of the rows after the warm-up, each as [memory, size]."""

    accuracy: Array
    abstention: Array
    agreement: Array  # [memory, size, one of AGREEMENTS], with full memory


def policy(memory: str, size: int, seed: int) -> Policy:
    """The paper's setting."""
    parameters: dict[str, Any] = {"radius": 0.1, "warm_up_rows": WARM_UP_ROWS, "volume_samples": 1000, "seed": seed}
    return Policy(learner="droplets", parameters=parameters | {"memory": memory, "max_spheres": size})


def two_features(stream: str, seed: int) -> Input:
    (chunk,) = STREAMS[stream].chunks(seed)
    return Input.of(Rows(chunk.features.select([0, 1]), chunk.labels))


def run_experiments(streams: list[str], seeds: int) -> dict[str, Scores]:
    """Means over the seeds."""
    scores = iter(run_all(_run, [(stream, seed + 1) for stream in streams for seed in range(seeds)], "Droplets"))
    by_stream = {stream: [next(scores) for _ in range(seeds)] for stream in streams}
    return {
        stream: Scores(*(np.mean(part, axis=0) for part in zip(*runs, strict=True)))
        for stream, runs in by_stream.items()
    }


def _run(job: tuple[str, int]) -> Scores:
    records = two_features(*job).parts[0].records

    def predictions(memory: str, size: int) -> Array:
        return Engine(0, policy(memory, size, job[1])).run(records).results.predictions.labels[WARM_UP_ROWS:]

    full = predictions("full", ROWS)
    limited = np.array([[predictions(memory, size) for size in SIZES] for memory in MEMORIES])
    silent, full_silent, same = limited == ABSTAINED, full == ABSTAINED, limited == full
    kinds = [same, silent & ~same, full_silent & ~same, ~(same | silent | full_silent)]
    right = limited == records.content.batch.cells.labels[WARM_UP_ROWS:]
    return Scores(right.mean(axis=2), silent.mean(axis=2), np.stack(kinds, axis=2).mean(axis=3))
