"""A report as one HTML file that needs nothing else. All text is escaped; only a chart's drawing is markup."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup


class Cell(NamedTuple):
    text: str
    paper: str = ""  # the paper's figure, which is the only thing that small type ever means
    best: bool = False


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    caption: str = ""
    prose: bool = False  # its cells are words, which may wrap


class Chart(NamedTuple):
    description: str  # what it shows, for those who cannot see it too
    svg: Markup
    narrow_svg: Markup | None = None  # for a phone, if the chart takes the page's whole width


class Code(NamedTuple):
    caption: str
    text: str


class Notes(NamedTuple):
    """Warnings, which stand out."""

    lines: Sequence[str]


Block = str | Table | Code | Notes | list[Chart]


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


def render(title: str, introduction: str, sections: Sequence[Section]) -> str:
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(), autoescape=True, trim_blocks=True)
    made = f"Driftwell {version('driftwell')}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    return template.render(title=title, made=made, introduction=introduction, sections=sections)
