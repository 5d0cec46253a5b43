"""Each learner beside its peer in MOA: the same rows, in memory, on one core, both warm."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from driftwell.generators import open_source
from driftwell.generators.synthetic.description import Stream
from driftwell.pipeline.engine.policy import Policy
from driftwell.pipeline.engine.warm_up import warm_up
from driftwell.pipeline.evaluation import Evaluation, Input

from .java import FORESTS, MOA_PEERS, run_moa, write_arff
from .table import Table

RUNS = 3  # the best counts, so that the JVM has warmed up


def summary_of(learner: str, inputs: Iterable[Input], truth: Stream | None = None, **parameters: object) -> dict:
    evaluation = Evaluation("", Policy(learner=learner, parameters=parameters), truth=truth)
    for rows in inputs:
        evaluation.feed(rows)
    return evaluation.summary()


def _fastest(runs: list[dict]) -> dict:
    return max(runs, key=lambda run: run["rows_per_second"])


def compare(sources: list[str], learners: list[str], limit: int | None, forest: str | None = None) -> None:
    table = Table("stream", "learner", "faded", "accuracy", "MOA's accuracy", "rows/s", "MOA's rows/s", "ratio")
    warm_up(learners, print)
    for name in sources:
        source = open_source(name, limit=limit)
        inputs = [Input.of(chunk) for chunk in source.chunks()]
        with tempfile.TemporaryDirectory() as folder:
            arff = write_arff(source, Path(folder))
            for learner in learners:
                peer = _fastest(run_moa(arff, FORESTS[forest] if forest else MOA_PEERS[learner], RUNS))
                ours = _fastest([summary_of(learner, inputs) for _ in range(RUNS)])
                shares = ours["faded_accuracy"], ours["accuracy"], peer["accuracy"]
                rates = ours["rows_per_second"], peer["rows_per_second"]
                table.add(
                    Path(name).name.split(".")[0],
                    learner,
                    *(f"{100 * share:.2f}" for share in shares),
                    *(f"{rate:,.0f}" for rate in rates),
                    f"{rates[0] / rates[1]:.1f}x",
                )
