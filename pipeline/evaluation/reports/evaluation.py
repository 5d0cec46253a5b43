"""The report of `driftwell evaluate`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from ....generators import Source
from .. import figures
from ..backtest import notes_on
from ..run import Evaluation
from ..timeline import Timeline
from . import score_charts
from .charts import accuracy_over_time, can_draw_spheres, spheres
from .page import Block, Cell, Chart, Code, Notes, Section, Table, render

MEASURES = (
    "Each row is predicted before its label is learnt, and an abstention is a miss. Balanced is the mean of the "
    "classes' recalls. Faded is the accuracy with fading 0.999, sampled every 500 rows and averaged. Majority and "
    "repeat are what predicting the most frequent label, or the last one, scores with the labels that had arrived. "
    "Kappa-t (temporal kappa) is the share of repeat's errors that the learner avoids."
)
_MOST_CLASSES = 100


def evaluation_report(sources: Sequence[tuple[Source, Sequence[Evaluation]]], command: str, seed: int) -> str:
    sections = [Section(Path(source.name).name, [*_blocks(source, runs, command, seed)]) for source, runs in sources]
    return render("Driftwell evaluation", "", sections)


def _blocks(source: Source, runs: Sequence[Evaluation], command: str, seed: int) -> Iterator[Block]:
    """Accuracy says little about a rare class, so that class then comes first."""
    summaries = [run.summary() for run in runs]
    notes = [
        line for run, summary in zip(runs, summaries, strict=True) for line in (*notes_on(run), *summary["warnings"])
    ]
    is_rare = any(map(figures.has_rare_class, summaries))
    yield _headline(summaries, is_rare)
    yield Notes([f"Note: {note}" for note in dict.fromkeys(notes)])
    if is_rare:
        yield from _scores(runs, summaries)
    yield table_of(figures.overview(summaries), "All classes")
    yield MEASURES
    timelines = {summary["learner"]: run.timeline for summary, run in zip(summaries, runs, strict=True)}
    if (keys := max(len(run.learners) for run in runs)) > 1:
        timelines = {name: replace(line, concepts=[]) for name, line in timelines.items()}
        yield f"The figures cover all {keys:,} models. Concepts belong to one model, so none are drawn."
    models: list[Any] = [learner for run in runs for learner in run.learners[:1] if can_draw_spheres(learner)]
    yield [
        chart_of(source, timelines, summaries[0]["rows"]),
        *(spheres("The spheres at the end", one) for one in models),
    ]
    yield table_of(figures.classes(summaries, _MOST_CLASSES), "Each class")
    yield table_of(figures.events(summaries), "Events against the stream's true changes; the delay is in labels")
    if not is_rare:
        yield from _scores(runs, summaries)
    yield table_of(figures.coverage(summaries), "What became of the rows")
    label = source.label_column or "from the file of --labels"
    facts = [["command", command], ["source", source.name], ["label", label], ["seed", str(seed)]]
    for run, summary in zip(runs, summaries, strict=True):
        settings = run.policy.model_dump(exclude_defaults=True, exclude={"learner"})
        facts.append(
            [f"settings of {summary['learner']}", orjson.dumps(settings).decode() if settings else "the defaults"]
        )
    yield Table(["what", "value"], facts, "What was run", prose=True)


def _headline(summaries: Sequence[figures.Summary], is_rare: bool) -> str:
    first = summaries[0]
    sentences = [f"{first['scored']:,} of {first['rows']:,} rows were scored."]
    if is_rare:
        name = str(first["positive"])
        sentences.append(f"The class {name!r} is {first['positive_rate']:.2%} of them, so accuracy says little.")
        for summary in summaries:
            for entry in (entry for entry in summary["classes"] if str(entry["label"]) == name):
                right = "" if entry["precision"] is None else f", and {entry['precision']:.0%} of its alerts are right"
                caught = round(entry["recall"] * entry["rows"])
                sentences.append(f"As it was run, {summary['learner']} catches {caught:,} of {entry['rows']:,}{right}.")
    return " ".join(sentences)


def _scores(runs: Sequence[Evaluation], summaries: Sequence[figures.Summary]) -> Iterator[Block]:
    """The tables and charts of the positive class's score, if there is one."""
    pairs = [(run, summary) for run, summary in zip(runs, summaries, strict=True) if summary["average_precision"]]
    if not pairs:
        return
    summaries = [summary for _, summary in pairs]
    found: dict[str, Any] = {summary["learner"]: (run.scorecard, *run.scorecard.positive()) for run, summary in pairs}  # type: ignore
    yield table_of(figures.ranking(summaries), "How well the score ranks the class")
    for summary in summaries:
        headings, rows = figures.thresholds([summary])
        cells = [[Cell(cell, best="F1" in cells[0]) for cell in cells] for _, cells in rows]
        yield Table(headings, cells, f"What each threshold would give with {summary['learner']}")
        if lines := figures.settings_for(summary):
            yield Code("To apply the threshold with the best F1, or another, give your route these settings:", lines)
    rankings = {name: ranking for name, (_, _, ranking) in found.items()}
    charts = [score_charts.precision_recall(rankings, summaries[0]["positive_rate"])]
    charts += [score_charts.by_threshold(rankings), score_charts.calibration(rankings)]
    if (summaries[0]["days"] or 0) >= 2:
        charts.append(score_charts.alerts_a_day({name: parts[:2] for name, parts in found.items()}))
    yield charts


def table_of(table: figures.Figures, caption: str = "") -> Table:
    return Table(["learner", *table.headings], [[run["learner"], *cells] for run, cells in table.rows], caption)


def chart_of(source: Source, timelines: dict[str, Timeline], rows: int) -> Chart:
    drifts = [row for row in getattr(source.stream, "drift_points", ()) if row < rows]
    return accuracy_over_time(timelines, rows, drifts, getattr(source.stream, "concepts", ())[: len(drifts) + 1])
