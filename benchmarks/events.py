"""The events against the truth, on sequences of concepts that are drawn at random."""

from statistics import median

import numpy as np

from driftwell.generators import SyntheticStream
from driftwell.generators.synthetic.stream import FAMILIES
from driftwell.pipeline.evaluation import Input

from .learners import summary_of
from .table import Table

_SEQUENCES = 8  # of each family and width
_STEADY_ROWS = 250_000  # of each concept


def _sequences(rng: np.random.Generator, width: int, lengths: tuple[int, int]) -> list[SyntheticStream]:
    """Streams of eight concepts each, from a pool of up to four, so that most come back."""
    streams = []
    for name, family in [*FAMILIES.items()] * _SEQUENCES:
        pool = rng.permutation([*family.concepts])[:4]
        places = rng.integers(1, len(pool), 8).cumsum() % len(pool)
        streams.append(SyntheticStream(name, pool[places].tolist(), int(rng.integers(*lengths)), width))
    return streams


def _scores(learner: str, streams: list[SyntheticStream], seed: int) -> list[dict]:
    return [
        summary_of(learner, map(Input.of, stream.chunks(seed + number)), stream)["events"]
        for number, stream in enumerate(streams)
    ]


def _share(flags: list[bool]) -> str:
    return f"{100 * np.mean(flags):.1f}% of {len(flags)}"


def score(learners: list[str], seed: int) -> None:
    rng, columns = np.random.default_rng(seed), []
    sudden, slow = _sequences(rng, 1, (5000, 20_000)), _sequences(rng, 2000, (15_000, 25_000))
    steady = [
        SyntheticStream(name, [concept], _STEADY_ROWS) for name in FAMILIES for concept in FAMILIES[name].concepts
    ]
    for learner in learners:
        abrupt, gradual, calm = (_scores(learner, streams, seed) for streams in (sudden, slow, steady))
        large = [change for run in abrupt for change in run["changes"] if change["labels_altered"] >= 0.2]
        total = {name: sum(run[name] for run in abrupt + gradual) for name in abrupt[0] if name != "changes"}
        columns.append(
            {
                "abrupt, altering 20% of labels: one `drift`, within 500 rows": _share(
                    [change["drift_events"] == 1 and change["delay"] <= 500 for change in large]
                ),
                "their median delay, in rows": median(change["delay"] for change in large if change["drift_events"]),
                "gradual, of any size: one `drift`": _share(
                    [change["drift_events"] == 1 for run in gradual for change in run["changes"]]
                ),
                "false alarms in 100,000 steady rows": round(
                    sum(run["false_alarms"] for run in calm) * 100_000 / (len(steady) * _STEADY_ROWS), 2
                ),
                "precision of `recurrence`": round(total["right_recurrence_events"] / total["recurrence_events"], 3),
                "recall of `recurrence`": round(total["recognised_returns"] / total["returns"], 3),
            }
        )
    table = Table("", *(f"`{learner}`" for learner in learners))
    for heading in columns[0]:
        table.add(heading, *(column[heading] for column in columns))
