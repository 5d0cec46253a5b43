"""The options that say how to read a source, declared once for every command that takes one."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import say

if TYPE_CHECKING:
    from ...generators import Source

SOURCE_HELP = (
    "A file (CSV, TSV, ARFF, Parquet or JSON Lines), - for standard input, a synthetic stream such as sine2-abrupt, "
    "a TOML file that describes one, or kddcup99, sensor or powersupply."
)

Seed = Annotated[int, typer.Option(min=0, help="For a synthetic stream, and for a range of delays.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Take only the first N rows.")]


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    target: Annotated[str | None, _option("COLUMN", "The label's column. [default: the last]")] = None
    seed: Seed = 1
    limit: Limit = None
    ignore: Annotated[list[str] | None, _option("COLUMN", "Leave this column out. May be repeated.")] = None
    key_column: Annotated[str | None, _option("COLUMN", "Each of its values gets a model of its own.")] = None
    id_column: Annotated[str | None, _option("COLUMN", "Each row's id, which its prediction carries.")] = None
    time_column: Annotated[str | None, _option("COLUMN", "Each row's time: a date, or seconds since 1970.")] = None
    label_delay: Annotated[
        str | None, _option("DELAY", "Send each label this much later: rows (5000), a time (7d) or a range (1d..7d).")
    ] = None
    label_time_column: Annotated[str | None, _option("COLUMN", "Send each label at this time; if empty, never.")] = None
    labels: Annotated[str | None, _option("FILE", "The labels are in this file, and are joined by id.")] = None
    report_only: Annotated[str | None, _option("LABEL", "Send only this label. All are used for scoring.")] = None
    text: Annotated[list[str] | None, _option("COLUMN", "It holds free text. May be repeated.")] = None
    categorical: Annotated[
        list[str] | None, _option("COLUMN", "It holds categories, even if they look like numbers. May be repeated.")
    ] = None
    missing: Annotated[list[str] | None, _option("WORD", "It stands for a missing value. May be repeated.")] = None
    # The rest are needed only where the file leaves a doubt, and the message then names the one to give.
    format: Annotated[str | None, _option("NAME", "csv, arff, parquet or jsonl.")] = None
    encoding: Annotated[str | None, _option("NAME", "Such as cp1252. [default: UTF-8]")] = None
    day_first: Annotated[bool | None, typer.Option("--day-first/--month-first", help="In 01/02/2024.")] = None
    separator: Annotated[str | None, _option("MARK", "Between a CSV file's columns: one character, or tab.")] = None
    decimal: Annotated[str | None, _option("MARK", "A CSV file's decimal mark: a point or a comma.")] = None
    header: Annotated[bool | None, typer.Option(help="Whether a CSV file's first row names its columns.")] = None
    skip_lines: Annotated[int, _option("N", "Lines of title at the top of a CSV file.")] = 0

    def open(self, name: str, routes: Sequence[Any] = ()) -> Source:
        from ..evaluation.backtest import open_for_routes

        source, _ = open_for_routes(name, routes, **asdict(self))
        if source.label_note:
            say(f"{source.name}: {source.label_note}")
        return source


def with_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `SourceOptions` in place of the command's parameter `reading`."""
    fields = inspect.signature(SourceOptions).parameters
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "reading"]

    @wraps(command)
    def gathered(**flags: Any) -> None:
        command(reading=SourceOptions(**{name: flags.pop(name) for name in fields}), **flags)

    gathered.__signature__ = inspect.Signature([*own, *fields.values()])  # type: ignore
    return gathered
