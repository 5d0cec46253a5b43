"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Bootstrap = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Kafka's address. [default: 127.0.0.1:9092]")]
App = Annotated[str | None, typer.Option(metavar="NAME", help="Names the topics and the group. [default: driftwell]")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", envvar="DRIFTWELL_CONFIG", help="A TOML file of settings.")
]
LearnerName = Annotated[str | None, typer.Option("--learner", metavar="NAME", help="The learner. [default: auto]")]
LearnerNames = Annotated[list[str] | None, typer.Option("--learner", metavar="NAME", help="May be repeated.")]
Parameters = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A parameter of the learner.")
]
Rate = Annotated[float | None, typer.Option(min=0.01, metavar="N", help="Rows a second.")]
ScoreFrom = Annotated[
    str | None,
    typer.Option(metavar="START", help="`evaluate` scores only after this many rows (5000) or so long (14d)."),
]


def say(message: str) -> None:
    typer.echo(message, err=True)


def parse_parameters(assignments: list[str] | None) -> dict[str, str]:
    for assignment in assignments or []:
        if "=" not in assignment:
            raise typer.BadParameter(f"expected NAME=VALUE, got {assignment!r}", param_hint="--set")
    return dict(assignment.split("=", 1) for assignment in assignments or [])
