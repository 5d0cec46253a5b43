"""The report of `driftwell reproduce droplets`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .. import figures
from ..experiments.droplets import (
    AGREEMENTS,
    MEMORIES,
    ROWS,
    SIZES,
    STREAMS,
    WARM_UP_ROWS,
    Scores,
    policy,
    two_features,
)
from ..run import Evaluation
from .charts import accuracy_over_time, spheres
from .drawing import GREY, chart, colour, legend
from .evaluation import table_of
from .page import Cell, Chart, Section, Table, render

_PICTURED_SIZE = 40
_FIGURE_3_STREAM = "sea-20-drifts"
# What the paper's text gives. Its charts have no figures.
_PAPERS_GAINS = {(0, 40): "up to +15", (1, 40): "up to +16", (0, 200): "under +2", (1, 200): "under +2"}
_PAPERS_AGREEMENT = {"same output": "58%", "prediction to abstention": "35%", "another prediction": "0.5%"}
_GAINS = "points more accuracy", "points fewer abstentions"


def droplets_report(results: dict[str, Scores], seeds: int) -> str:
    introduction = (
        "Loeffel, Marsala and Detyniecki's rule-preserving memory for the Droplets algorithm, ESANN 2016. Each stream "
        f"has {ROWS:,} rows of two features from Driftwell's own generators; the first {WARM_UP_ROWS} are not scored. "
        f"The radius is 0.1, volumes take 1,000 samples, and an abstention is a miss. Seeds: {seeds}. The paper's own "
        "files, among them its temperatures, are not used. Small type is the paper's figure, where it gives one."
    )
    last = _FIGURE_3_STREAM if _FIGURE_3_STREAM in results else list(results)[-1]
    gains = [gain_table(results, kind) for kind in (0, 1)]
    figure_2 = ["Above zero, rule-preserving memory beats a window.", *gains, [_gains(results, 0), _gains(results, 1)]]
    figure_3 = [
        *(_agreement_table(last, results[last], memory) for memory in (0, 1)),
        [_agreement(last, results[last])],
    ]
    sections = [
        Section("What reproduced", [_claims(results)]),
        Section("Figure 2: difference in performances, window against rule-preserving", figure_2),
        Section("Figure 3: outputs by category, compared with full memory", figure_3),
        _one_run(last),
    ]
    return render("Droplets, reproduced", introduction, sections)


def _gain(scores: Scores) -> tuple[Any, Any]:
    return 100 * (scores.accuracy[0] - scores.accuracy[1]), 100 * (scores.abstention[1] - scores.abstention[0])


def _claims(results: dict[str, Scores]) -> Table:
    gains = {name: _gain(scores)[0] for name, scores in results.items()}
    same = {name: scores.agreement[:, :, 0] for name, scores in results.items()}
    claims = {
        "Rule-preserving memory is at least as accurate as a window, at every size": [
            name for name, gain in gains.items() if gain.min() < 0
        ],
        "Its gain peaks at 40 to 60 spheres": [
            name for name, gain in gains.items() if SIZES[gain.argmax()] not in (40, 60)
        ],
        "With the largest memory the two differ by under 2 points": [
            name for name, gain in gains.items() if abs(gain[-1]) >= 2
        ],
        "It gives full memory's output on most rows, and more often than a window": [
            name for name, (own, window) in same.items() if own.min() <= 0.5 or (own < window).any()
        ],
    }
    rows = [
        [claim, "yes" if not failed else "no" if len(failed) == len(results) else f"not on {', '.join(failed)}"]
        for claim, failed in claims.items()
    ]
    return Table(["the paper's claim", "reproduced"], rows, prose=True)


def gain_table(results: dict[str, Scores], kind: int = 0) -> Table:
    papers = [_PAPERS_GAINS.get((kind, size), "") for size in SIZES]
    rows = [
        [name, *(Cell(f"{gain:+.1f}", paper) for gain, paper in zip(_gain(scores)[kind], papers, strict=True))]
        for name, scores in results.items()
    ]
    return Table(["stream", *(f"{size} spheres" for size in SIZES)], rows, _GAINS[kind].capitalize())


def _agreement_table(stream: str, scores: Scores, memory: int) -> Table:
    papers = _PAPERS_AGREEMENT if (stream, memory) == (_FIGURE_3_STREAM, 0) else {}
    rows = [
        [name, *(Cell(f"{share:.1%}", papers.get(name, "") * (at == 0)) for at, share in enumerate(shares))]
        for name, shares in zip(AGREEMENTS, scores.agreement[memory].T, strict=True)
    ]
    return Table(
        ["output", *(f"{size} spheres" for size in SIZES)], rows, f"{MEMORIES[memory].capitalize()}, on {stream}"
    )


def _gains(results: dict[str, Scores], kind: int) -> Chart:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        lines = [axes.plot(SIZES, _gain(scores)[kind], marker="o", markersize=3.5)[0] for scores in results.values()]
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.set(xlabel="spheres in memory", ylabel=_GAINS[kind], xticks=SIZES[::2])
        axes.grid(axis="y")
        legend(figure, lines, [*results])

    return chart(f"{_GAINS[kind].capitalize()} than with a window, by the memory's size, as in the table above.", draw)


def _agreement(stream: str, scores: Scores) -> Chart:
    def draw(figure: Figure) -> None:
        axes, places, bars = figure.subplots(), np.arange(len(SIZES)), {}
        for side, shares in zip((-0.2, 0.2), scores.agreement, strict=True):
            for kind, name in enumerate(AGREEMENTS):
                below = shares[:, :kind].sum(axis=1)
                bars[name] = axes.bar(places + side, shares[:, kind], 0.36, bottom=below, color=colour(kind))
        axes.set_xticks(places, map(str, SIZES))
        axes.set(xlabel="spheres in memory", ylabel="rows", ylim=(0, 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        legend(figure, [*bars.values()], [*bars])

    description = (
        f"The two tables above, for {stream}: rule-preserving on the left of each pair, a window on the right."
    )
    return chart(description, draw, wide=True)


def _one_run(stream: str) -> Section:
    runs = {memory: Evaluation(stream, policy(memory, _PICTURED_SIZE, 1)) for memory in (*MEMORIES, "full")}
    for run in runs.values():
        run.feed(two_features(stream, 1))
    models: dict[str, Any] = {memory: run.learners[0] for memory, run in runs.items()}
    timelines = {memory: run.timeline for memory, run in runs.items()}
    table = table_of(figures.overview([run.summary() | {"learner": memory} for memory, run in runs.items()]))
    charts = [
        *map(spheres, models, models.values(), strict=True),
        accuracy_over_time(timelines, ROWS, STREAMS[stream].drift_points),
    ]
    text = "The paper has no such figure. These scores include the warm-up."
    return Section(f"One run on {stream}, with {_PICTURED_SIZE} spheres", [text, table, charts])
