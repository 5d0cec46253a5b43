"""Droplets' speed at its paper's settings, and the accuracy that it gains by abstaining."""

import time
from pathlib import Path

import numpy as np

from driftwell.generators import open_source
from driftwell.models import Droplets
from driftwell.pipeline.engine.policy import Policy
from driftwell.pipeline.engine.warm_up import warm_up
from driftwell.pipeline.evaluation import Evaluation, Input

from .table import Table

PAPER = {"radius": 0.1, "warm_up_rows": 100, "volume_samples": 1_000, "max_spheres": 100}
ROWS = 200_000
SEA_THRESHOLDS = np.array([0.8, 0.9, 0.7, 0.95])


def paper_rate() -> None:
    """Rows a second on SEA's two relevant features, in unit range, through its four concepts."""
    warm_up(["droplets"], print)
    table = np.random.default_rng(1).random((ROWS, 2))
    labels = table.sum(axis=1) <= SEA_THRESHOLDS.repeat(ROWS // len(SEA_THRESHOLDS))
    began = time.process_time()
    Droplets(**PAPER).partial_fit(table, labels)
    print(f"The paper's settings, 100 spheres, two features: {ROWS / (time.process_time() - began):,.0f} rows/s")


def answers(sources: list[str], limit: int | None) -> None:
    table = Table("stream", "rows", "answered", "right when answering", "accuracy")
    for name in sources:
        evaluation = Evaluation(name, Policy(learner="droplets"))
        for chunk in open_source(name, limit=limit).chunks():
            evaluation.feed(Input.of(chunk))
        summary = evaluation.summary()
        answered, accuracy = 1 - summary["abstention_rate"], summary["accuracy"]
        right = f"{accuracy / answered:.1%}" if answered else "-"
        table.add(Path(name).name.split(".")[0], f"{summary['rows']:,}", f"{answered:.1%}", right, f"{accuracy:.1%}")
