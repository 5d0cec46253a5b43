"""The commands that start a Kafka of their own."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ..options import LearnerNames, Rate, say
from ..source_options import SOURCE_HELP, SourceOptions, with_source_options


@with_source_options
def demo(
    reading: SourceOptions,
    source: Annotated[str | None, typer.Argument(help=SOURCE_HELP)] = None,
    learners: LearnerNames = None,
    rate: Rate = None,
    stay: Annotated[bool, typer.Option("--stay", help="Keep Kafka and the worker running until Ctrl-C.")] = False,
) -> None:
    """Watch a worker learn a stream through a local Kafka."""
    from ..handlers.demo import run_demo

    run_demo(source, learners or ["auto", "cdcms", "droplets"], reading, rate, stay, say)


def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 9092,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the topics here. [default: discard them]")
    ] = None,
) -> None:
    """Run a single-node Apache Kafka on loopback."""
    from ...kafka.broker import LocalBroker

    with (
        tempfile.TemporaryDirectory(prefix="driftwell-") as scratch,
        LocalBroker(data or Path(scratch), port, say) as kafka,
    ):
        typer.echo(f"Kafka is ready at {kafka.address}. Ctrl-C stops it.")
        try:
            kafka.wait()
        except KeyboardInterrupt:
            if data:
                kafka.stop()
