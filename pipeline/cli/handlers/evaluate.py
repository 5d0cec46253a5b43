"""`driftwell evaluate`."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from ....models import DriftwellError
from ...engine.warm_up import compiling
from ...evaluation import Evaluation, figures
from ...evaluation.backtest import Backtest, replacing
from ...management.files import Bundle, Partition, write_bundle, write_model
from .tables import print_figures, shown


class OutputFiles(NamedTuple):
    predictions: Path | None = None
    events: Path | None = None
    report: Path | None = None
    save: Path | None = None


def evaluate_all(
    names: list[str], options: dict[str, Any], backtest: Backtest, files: OutputFiles, as_json: bool
) -> None:
    """Every output file is replaced only once all has gone well."""
    sources = [backtest.open(name, **options) for name in names]
    policies = [policy for source in sources for policy in backtest.policies[source.name]]
    _check_files(files, [*names, options["labels"], backtest.config], len(policies))
    summaries, reported = [], []
    with ExitStack() as stack:
        predictions, events, report = [path and stack.enter_context(replacing(path)) for path in files[:3]]
        learners = dict.fromkeys(learner for policy in policies for learner in policy.learners)
        stack.enter_context(compiling([*learners], backtest.say))
        for source, runs in zip(sources, backtest.run(sources, predictions, events), strict=True):
            summaries += map(Evaluation.summary, runs)
            for summary in summaries[-len(runs) :] if as_json else ():
                print(orjson.dumps(summary).decode(), flush=True)
            if files.save:
                _save(runs[0], files.save)
            if report:
                reported.append((source, runs))
        if report:
            from ...evaluation.reports.evaluation import evaluation_report  # Matplotlib is slow to import

            command = shlex.join(["driftwell", *sys.argv[1:]])
            report.write(evaluation_report(reported, command, options["seed"]).encode(errors="replace"))
    if not as_json:
        _print_summaries(summaries)


def _check_files(files: OutputFiles, inputs: list[Any], runs: int) -> None:
    if (files.predictions or files.events or files.save) and runs > 1:
        raise DriftwellError("--predictions, --events and --save take one source and one learner")
    if files.save and not files.save.parent.is_dir():
        raise DriftwellError(f"--save: there is no folder {files.save.parent}")
    outputs = [path.resolve() for path in files if path]
    if len(set(outputs) - {Path(name).resolve() for name in inputs if name}) < len(outputs):
        raise DriftwellError("the sources, --predictions, --events, --report and --save must be different files")


def _save(run: Evaluation, path: Path) -> None:
    parts = [Partition(dict(engine.models)) for _, engine in sorted(run.engines.items()) if engine.models]
    models = [entry for part in parts for entry in part.models.values()]
    if len(models) == 1:
        write_model(models[0], path)
    else:
        write_bundle(Bundle(None, parts), path)


def _print_summaries(summaries: Sequence[figures.Summary]) -> None:
    """Accuracy says little about a rare class, so that class then comes first."""
    rare = [summary for summary in summaries if figures.has_rare_class(summary)]
    others = [summary for summary in summaries if not figures.has_rare_class(summary)]
    if rare:
        _print_tables(figures.ranking(rare), figures.thresholds(rare))
        for summary in rare:
            if lines := figures.settings_for(summary):
                run = f"{Path(summary['source']).name} with {summary['learner']}"
                print(f"\nTo apply the best F1 of {shown(run)}, give your route these settings:")
                print(*map(shown, lines.splitlines()), sep="\n")
        print()
    _print_tables(
        figures.overview(summaries), figures.classes(summaries), figures.ranking(others), figures.events(summaries)
    )


def _print_tables(*tables: figures.Figures) -> None:
    for number, (headings, rows) in enumerate(table for table in tables if table.rows):
        print(end="\n" * bool(number))
        cells = [(Path(run["source"]).name, run["learner"], *cells) for run, cells in rows]
        print_figures(("source", "learner"), headings, cells)
