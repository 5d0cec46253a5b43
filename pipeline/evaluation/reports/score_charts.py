"""The charts of one class's score: precision and recall, calibration, and alerts a day."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from ....models.core.arrays import Array
from ..ranking import Ranking
from ..scorecard import Scorecard
from .drawing import GREY, chart, colour, legend
from .page import Chart

_MOST_POINTS = 400


def _lines(plot: Callable[[Any, Any], Any], items: dict[str, Any], finish: Callable[[Any], dict]) -> Callable:
    """Draws a line for each learner. `finish` sets up the axes, and returns any more entries for the legend."""

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        keys = {name: plot(axes, item)[0] for name, item in items.items()} | finish(axes)
        axes.grid()
        legend(figure, [*keys.values()], [*keys])

    return draw


def _thinned(ranking: Ranking) -> tuple[Array, Array, Array]:
    """Some of the thresholds, with their precision and recall."""
    precision, recall = ranking.curve()
    by_recall = recall.searchsorted(np.linspace(0, 1, _MOST_POINTS))
    by_score = (-ranking.scores).searchsorted(-np.linspace(0, 1, _MOST_POINTS))
    kept = np.unique(np.concatenate([by_recall, by_score]).clip(max=len(recall) - 1))
    return ranking.scores[kept], precision[kept], recall[kept]


def _in_per_cent(*axis: Any) -> None:
    for one in axis:
        one.set_major_formatter(PercentFormatter(1))


def precision_recall(rankings: dict[str, Ranking], rate: float) -> Chart:
    def plot(axes: Any, ranking: Ranking) -> Any:
        _, precision, recall = _thinned(ranking)
        return axes.step([0, *recall], [precision[0], *precision], linewidth=1.4, clip_on=False)

    def finish(axes: Any) -> dict:
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1))
        _in_per_cent(axes.xaxis, axes.yaxis)
        return {"chance": axes.axhline(rate, color=GREY, linestyle=":")}

    areas = ", ".join(f"{one.summary(None)['average_precision']:.3f} for {name}" for name, one in rankings.items())
    return chart(f"Precision against recall, over all thresholds. The area is {areas}.", _lines(plot, rankings, finish))


def by_threshold(rankings: dict[str, Ranking]) -> Chart:
    def plot(axes: Any, item: tuple[int, Ranking]) -> Any:
        scores, precision, recall = _thinned(item[1])
        axes.plot(scores, recall, "--", color=colour(item[0]), linewidth=1.4)
        return axes.plot(scores, precision, color=colour(item[0]), linewidth=1.4)

    def finish(axes: Any) -> dict:
        axes.set(xlabel="threshold", xlim=(0, 1), ylim=(0, 1))
        _in_per_cent(axes.yaxis)
        return {name: axes.plot([], [], style, color=GREY)[0] for name, style in (("precision", "-"), ("recall", "--"))}

    numbered = dict(zip(rankings, enumerate(rankings.values()), strict=True))
    return chart("Precision and recall at each threshold, as in the table above.", _lines(plot, numbered, finish))


def calibration(rankings: dict[str, Ranking]) -> Chart:
    def plot(axes: Any, ranking: Ranking) -> Any:
        scores, shares, _ = ranking.calibration()
        return axes.plot(scores, shares, marker="o", markersize=3.5, linewidth=1.2, clip_on=False)

    def finish(axes: Any) -> dict:
        for scale in axes.set_xscale, axes.set_yscale:  # a rare class's scores are mostly small
            scale("function", functions=(lambda value: np.sqrt(np.abs(value)), np.square))
        ticks = [0, 0.02, 0.1, 0.25, 0.5, 1]
        axes.set(
            xlabel="score", ylabel="share that was the class", xlim=(0, 1), ylim=(0, 1), xticks=ticks, yticks=ticks
        )
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        _in_per_cent(axes.yaxis)
        return {"calibrated": axes.plot([0, 1], [0, 1], ":", color=GREY)[0]}

    description = (
        "Calibration: how often rows with a given score were of the class. Below the line, scores are too high."
    )
    return chart(description, _lines(plot, rankings, finish))


def alerts_a_day(scorecards: dict[str, tuple[Scorecard, int]]) -> Chart:
    """Each scorecard comes with the index of its positive class."""
    series = {}
    for name, (scorecard, positive) in scorecards.items():
        days = sorted({day for day, _ in scorecard.alerts_by_day if day < 2_900_000})  # up to the year 9999
        series[name] = np.array(days, "datetime64[D]"), [scorecard.alerts_by_day[day, positive] for day in days]

    def finish(axes: Any) -> dict:
        axes.set(ylabel="alerts", ylim=(0, None))
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return {}

    most = ", ".join(f"{max(counts, default=0):,} for {name}" for name, (_, counts) in series.items())
    draw = _lines(lambda axes, line: axes.plot(*line, marker=".", linewidth=1.2), series, finish)
    return chart(f"The rows that were predicted as the class on each day (UTC). The most is {most}.", draw, 2.4, True)
