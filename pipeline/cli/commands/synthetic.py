"""The commands for synthetic streams and the papers' experiments."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..options import say
from ..source_options import Limit, Seed


class Paper(StrEnum):
    cdcms = "cdcms"
    droplets = "droplets"


def reproduce(
    paper: Paper,
    seeds: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Runs of each experiment.")] = 30,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder with the real streams of the CDCMS paper.")
    ] = None,
    download: Annotated[
        bool, typer.Option("--download", help="Fetch the real streams that --data does not have.")
    ] = False,
    streams: Annotated[
        list[str] | None, typer.Option("--stream", metavar="NAME", help="Only this stream. May be repeated.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option("--report", "-o", metavar="FILE.html", help="[default: PAPER-report.html]")
    ] = None,
) -> None:
    """Run a paper's experiments and write a report."""
    from ..handlers.reproduce import reproduce_paper

    reproduce_paper(paper.value, seeds, data, download, streams, report or Path(f"{paper.value}-report.html"), say)


def generate(
    name: Annotated[str, typer.Argument(help="A synthetic stream, such as sine2-abrupt or payments.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Ends in .csv, .arff or .jsonl.")],
    seed: Seed = 1,
    limit: Limit = None,
) -> None:
    """Write a synthetic stream to a file."""
    from ....generators import open_source, write_source
    from ....generators.synthetic.payments import write_payments

    if name.lower() == "payments":
        write_payments(output, seed, limit)
    else:
        write_source(open_source(name, seed=seed, limit=limit), output)
