"""The commands that run an app or look after it."""

import os
from enum import StrEnum
from typing import Annotated

import typer

from ..options import App, Bootstrap, Config, LearnerName, Parameters, parse_parameters


def worker(
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
    learner: LearnerName = None,
    parameters: Parameters = None,
    http_port: Annotated[int | None, typer.Option(metavar="N", help="Serve the dashboard, metrics and probes.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only print what it would learn from the topic's latest records.")
    ] = False,
) -> None:
    """Learn from the input topic. Start more to scale out."""
    from ...settings import load_settings

    flags = {"bootstrap": bootstrap, "app": app, "learner": learner, "http_port": http_port}
    settings = load_settings(config, parameters=parse_parameters(parameters), **flags)
    if check:
        from ..handlers.check import check as check_topic

        return check_topic(settings)
    from ...worker.process import run_worker

    run_worker(settings)


def forward(
    topics: Annotated[list[str], typer.Argument(metavar="TOPIC...")],
    key: Annotated[str | None, typer.Option(metavar="FIELD", help="Key by this field, such as card.country.")] = None,
    constant_key: Annotated[str | None, typer.Option(metavar="K", help="Give every record this key.")] = None,
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
    follow: Annotated[bool, typer.Option(help="Wait for more at the end.")] = True,
) -> None:
    """Merge topics into the input topic and re-key them, exactly once."""
    from ...forwarding.forwarder import Forwarder
    from ...monitoring.logs import worker_log
    from ...settings import load_settings

    if key == "" or (key is not None and constant_key is not None):
        raise typer.BadParameter("name a field, and leave out --constant-key", param_hint="--key")
    settings = load_settings(config, bootstrap=bootstrap, app=app)
    with worker_log(settings.log_format):
        forwarder = Forwarder(settings, topics, key, None if constant_key is None else os.fsencode(constant_key))
        forwarder.run(follow)
    keyless = f", {forwarder.keyless:,} of them without a key" if forwarder.keyless else ""
    typer.echo(f"Forwarded {forwarder.sent:,} records to {settings.topic('examples')}{keyless}")


class OutputTopic(StrEnum):
    predictions = "predictions"
    events = "events"
    rejects = "rejects"


def tail(
    topic: OutputTopic,
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with the oldest message.")] = False,
    follow: Annotated[bool, typer.Option(help="Wait for more at the end.")] = True,
) -> None:
    """Follow an output topic, as JSON Lines."""
    from ...settings import load_settings
    from ..handlers.tail import print_topic

    print_topic(load_settings(config, bootstrap=bootstrap, app=app), topic.value, from_start, follow)


def repair(
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
    skip_lost: Annotated[bool, typer.Option("--skip-lost", help="Go on past input that is gone.")] = False,
    forget_models: Annotated[bool, typer.Option("--forget-models", help="Give up unreadable checkpoints.")] = False,
) -> None:
    """Put an app right after its workers have asked for it."""
    from ...management.repair import repair as repair_app
    from ...settings import load_settings

    repaired = False
    for line in repair_app(load_settings(config, bootstrap=bootstrap, app=app), skip_lost, forget_models):
        typer.echo(line)
        repaired = True
    typer.echo("Start the workers again." if repaired else "Nothing needed repair.")
