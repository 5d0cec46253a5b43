"""The report of `driftwell reproduce cdcms`."""

from statistics import fmean

import numpy as np

from ....generators import open_source
from ....models.core.arrays import Array
from .. import figures
from ..experiments import cdcms_paper as paper
from ..experiments.cdcms import ABLATIONS, Run, Runs, concept_differences
from ..experiments.statistics import rank
from ..timeline import Timeline
from .evaluation import MEASURES, chart_of, table_of
from .page import Cell, Section, Table, render

_TABLE_II = "The per cent of a million random rows that get different labels."
_TESTED = (
    "Mean faded accuracy in per cent. Shaded and bold: the best by rank, and those that Nemenyi's test does not find "
    "worse at the 0.05 level. The tests are over the seeds; for the mean, over the streams."
)
_UNTESTED = (
    "Mean faded accuracy in per cent. One seed is too few to test a stream's differences, so only its best is shaded "
    "and bold; give --seeds 2 or more. The mean of several streams is tested over those, by Friedman and Nemenyi."
)
_TABLE_IV = (
    "As Table III. A file is the same for every seed and only ozabag and ddd draw lots, so the seeds say little "
    "about the others. "
)
_ABLATION = (
    "CDCMS's mean faded accuracy, and the change without each part, with its standard error over the seeds. Without "
    "a memory there is nothing to cluster or to draw a diverse ensemble from. Without clustering, all stored models "
    "count as one cluster."
)


def cdcms_report(results: dict[str, Runs], real: dict[str, str], seeds: int) -> str:
    synthetic = {name: runs for name, runs in results.items() if name not in real}
    streams = {name: results[name] for name in real}
    sections = [
        Section("What reproduced", [_claims(synthetic, streams, seeds)]),
        Section("Table II: how much two concepts differ", [_TABLE_II, *map(_differences, paper.TABLE_II)]),
    ]
    if synthetic:
        text = _TESTED if seeds > 1 else _UNTESTED
        sections.append(Section("Table III: synthetic streams", [text, accuracy_table(synthetic, paper.TABLE_III)]))
        sections.append(Section("Ablation, which the paper does not have", [_ABLATION, ablation_table(synthetic)]))
    absent = ", ".join(name for name in paper.TABLE_IV if name not in real)
    text = _TABLE_IV * bool(real)
    text += f"Not run: {absent}. Add --download, or name a folder that has them with --data." * bool(absent)
    tables = [accuracy_table(streams, paper.TABLE_IV)] if real else []
    sections.append(Section("Table IV: real streams", [text, *tables]))
    plotted = [name for name in paper.FIGURES if name in synthetic] or list(synthetic)
    sections += [_over_time(name, real.get(name, name), results[name]) for name in [*plotted, *real]]
    introduction = (
        "Chiu and Minku, A Diversity Framework for Dealing with Multiple Types of Concept Drift Based on Clustering "
        f"in the Model Space, IEEE TNNLS, 2020. Seeds: {seeds}; each draws fresh rows from Driftwell's own generators. "
        f"Every learner has its defaults, where the paper tuned each to each generator. Small type is the paper's "
        f"figure. {MEASURES}"
    )
    return render("CDCMS, reproduced", introduction, sections)


def _claims(synthetic: dict[str, Runs], real: dict[str, Runs], seeds: int) -> Table:
    pairs = [zip(concept_differences(name), lines, strict=True) for name, lines in paper.TABLE_II.items()]
    gap = max(np.abs(np.subtract(*pair)).max() for family in pairs for pair in family)
    rows = [["Table II's differences", f"{'yes' if gap < 0.5 else 'no'}: every figure is within {gap:.1f} points"]]
    for table, results, published in ("III", synthetic, paper.TABLE_III), ("IV", real, paper.TABLE_IV):
        if not results:
            continue
        scores = {name: _scores(runs, paper.LEARNERS) for name, runs in results.items()}
        beaten = [name for name, own in scores.items() if not rank(own).among_best[0]]
        verdict = f"not on {', '.join(beaten)}" if beaten else "yes, on every stream that was run"
        claim = "the best" if seeds == 1 else "the best, or not significantly worse"
        rows.append([f"Table {table}: CDCMS is {claim}", verdict])
        gaps = {name: own[:, 0].mean() - published[name][0] for name, own in scores.items()}
        far = ", ".join(f"{name} ({gap:+.1f})" for name, gap in gaps.items() if abs(gap) > 1)
        rows.append([f"Table {table}: CDCMS's accuracy, within a point", f"not on {far}" if far else "yes"])
    return Table(["the paper's result", "reproduced"], rows, prose=True)


def _differences(family: str) -> Table:
    ours, theirs = concept_differences(family), paper.TABLE_II[family]
    rows = [
        [f"f{number}", *(Cell(f"{own:.1f}", f"{given:.1f}") for own, given in zip(*lines, strict=True))]
        for number, lines in enumerate(zip(ours, theirs, strict=True), 2)
    ]
    return Table([family, *(f"f{number}" for number in range(1, len(rows) + 1))], rows)


def _scores(runs: Runs, contenders: tuple[str, ...]) -> Array:
    """[seed, contender]"""
    return 100 * np.array([[run.summary["faded_accuracy"] for run in runs[name]] for name in contenders]).T


def accuracy_table(results: dict[str, Runs], published: dict[str, tuple[float, ...]]) -> Table:
    def row(title: str, scores: Array, theirs: Array | tuple[float, ...], repeat: float) -> list[str | Cell]:
        _, p, among_best = rank(scores)
        columns = zip(scores.mean(axis=0), theirs, among_best, strict=True)
        cells = [Cell(f"{own:.2f}", f"{given:.2f}", best) for own, given, best in columns]
        return [title, *cells, f"{100 * repeat:.2f}", "-" if p is None else f"{p:.1e}"]

    scores = {name: _scores(runs, paper.LEARNERS) for name, runs in results.items()}
    repeats = {name: fmean(run.summary["repeat_baseline"] for run in runs["cdcms"]) for name, runs in results.items()}
    rows = [row(name, scores[name], published[name], repeats[name]) for name in results]
    means = np.array([table.mean(axis=0) for table in scores.values()])
    rows.append(row("mean", means, np.mean([published[name] for name in results], axis=0), fmean(repeats.values())))
    rows.append(["mean rank", *(f"{mean_rank:.2f}" for mean_rank in rank(means).mean_ranks), "", ""])
    return Table(["stream", *paper.LEARNERS, "repeat", "Friedman p"], rows)


def ablation_table(results: dict[str, Runs]) -> Table:
    def row(title: str, scores: Array) -> list[str | Cell]:
        cells: list[str | Cell] = [title, f"{scores[:, 0].mean():.2f}"]
        for changes in (scores[:, 1:] - scores[:, :1]).T:
            error = f" ±{changes.std(ddof=1) / len(changes) ** 0.5:.2f}" if len(changes) > 1 else ""
            cells.append(f"{changes.mean():+.2f}{error}")
        return cells

    scores = {name: _scores(runs, ("cdcms", *ABLATIONS)) for name, runs in results.items()}
    rows = [row(name, table) for name, table in scores.items()]
    return Table(["stream", "cdcms", *ABLATIONS], [*rows, row("mean", np.mean(list(scores.values()), axis=0))])


def _over_time(name: str, source: str, runs: Runs) -> Section:
    timelines = {learner: _mean_timeline(runs[learner]) for learner in paper.LEARNERS}
    summaries = [_mean_summary(runs[learner]) for learner in paper.LEARNERS]
    chart = chart_of(open_source(source), timelines, int(summaries[0]["rows"]))
    text = "The curves and the table are means over the seeds; the marks are the first seed's."
    title = (
        f"Figure {paper.FIGURES[name]}: {name}" if name in paper.FIGURES else f"{name}, which the paper does not plot"
    )
    table = table_of(figures.overview(summaries))
    column, published = table.headings.index("faded"), (paper.TABLE_III | paper.TABLE_IV)[name]
    rows = [
        [*row[:column], Cell(str(row[column]), f"{theirs:.2f}%"), *row[column + 1 :]]
        for row, theirs in zip(table.rows, published, strict=True)
    ]
    return Section(title, [text, table._replace(rows=rows), [chart]])


def _mean_timeline(runs: list[Run]) -> Timeline:
    first = runs[0].timeline
    return Timeline(first.rows, np.mean([run.timeline.faded for run in runs], axis=0), first.marks, first.concepts)


def _mean_summary(runs: list[Run]) -> dict:
    return {
        name: fmean(run.summary[name] for run in runs) if isinstance(value, int | float) else value
        for name, value in runs[0].summary.items()
    }
