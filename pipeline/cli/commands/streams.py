"""The commands that feed a source to learners."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..options import App, Bootstrap, Config, LearnerNames, Parameters, Rate, ScoreFrom, parse_parameters, say
from ..source_options import SOURCE_HELP, SourceOptions, with_source_options


@with_source_options
def replay(
    reading: SourceOptions,
    source: Annotated[str, typer.Argument(help=SOURCE_HELP)],
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
    key: Annotated[str | None, typer.Option(metavar="K", help="The model's name. [default: the source's]")] = None,
    keys: Annotated[
        int | None, typer.Option(min=1, max=10**7, metavar="N", help="Deal the rows out to K-0, K-1, ...")
    ] = None,
    rate: Rate = None,
    score_from: ScoreFrom = None,
) -> None:
    """Produce a stream to the input topic."""
    from ...settings import load_settings
    from ..handlers.replay import replay_with_progress

    settings = load_settings(config, bootstrap=bootstrap, app=app)
    replay_with_progress(reading.open(source, settings.routes), settings, key, keys, rate)


@with_source_options
def evaluate(
    reading: SourceOptions,
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=SOURCE_HELP)],
    learners: LearnerNames = None,
    parameters: Parameters = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="One object a line, in place of the table.")] = False,
    predictions: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the predictions here.")] = None,
    events: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the events here.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report with charts here.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model, or all keys' models.")] = None,
    score_from: ScoreFrom = None,
) -> None:
    """Test, then train, with no broker, through the worker's engine."""
    from ...evaluation.backtest import Backtest
    from ..handlers.evaluate import OutputFiles, evaluate_all

    backtest = Backtest(config, learners or [], parse_parameters(parameters), score_from, say)
    evaluate_all(sources, asdict(reading), backtest, OutputFiles(predictions, events, report, save), as_json)
