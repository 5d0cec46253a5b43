"""Plain tables of users' text."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def shown(text: str) -> str:
    """The text, with nothing in it that a terminal would act on."""
    return text if text.isprintable() else repr(text)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Rich would take many seconds over 10,000 rows."""
    cells = [[f"{cell:,}" if type(cell) is int else shown(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [str.rjust if rows and type(cell) is int else str.ljust for cell in (rows or [headings])[0]]
    for row in cells:
        print("  ".join(align(cell, width) for align, cell, width in zip(aligns, row, widths, strict=True)).rstrip())


def print_figures(names: Sequence[str], figures: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A short table under the headings of its names and then of its figures."""
    table = Table(*names, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in figures:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*(Text(shown(cell)) for cell in row))
    Console(width=1000).print(table)  # a narrow terminal wraps the lines; Rich would cut the figures short
