"""What all charts share: their style, sizes, colours and legends. They are inline SVG."""

import colorsys
import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.figure import Figure

from .page import Chart

GREY = "#687385"
_COLOURS = ["#1f63c6", "#e07b18", "#2c9a52", "#c9384a", "#8a5cc2", "#8c6446", "#d467b0", "#a5a51f", "#1aa7b8"]
_WIDE, _NARROW = 9.5, 3.9  # inches. The second fills a phone's screen, at which the text has 12 pixels
_LONGEST_NAME = 30
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a user's name may hold dollar signs
    "font.family": "sans-serif",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab3c0",
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.axisbelow": True,
    "grid.color": "#e8ecf1",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def colour(number: int, pale: bool = False) -> Any:
    """No two numbers have the same."""
    if number < len(_COLOURS) and not pale:
        return _COLOURS[number]
    lightness = (0.86, 0.78)[number // 8 % 2] if pale else (0.25, 0.62)[number % 2]
    return colorsys.hls_to_rgb((0.59 + 0.382 * number) % 1, lightness, 0.7)


def shortened(name: object) -> str:
    text = str(name)
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"


def legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Put it above the chart, which grows to make room."""
    columns = max(1, int(figure.get_figwidth() / (0.55 + 0.075 * max(map(len, names), default=0))))
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(names) // columns))
    spacing = {"columnspacing": 1, "handlelength": 1.4, "handletextpad": 0.2}
    # Matplotlib would leave out a name that begins with an underscore.
    figure.legend(handles, [f" {name}" for name in names], loc="outside upper left", ncols=columns, **spacing)


def chart(description: str, draw: Callable[[Figure], object], height: float = 3.0, wide: bool = False) -> Chart:
    """A wide chart is drawn a second time for narrow screens."""
    return Chart(description, *(_svg(draw, width, height) for width in [_WIDE] * wide + [_NARROW]))


def _svg(draw: Callable[[Figure], object], width: float, height: float) -> Markup:
    """Matplotlib escapes the text."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        draw(figure := Figure((width, height)))
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return Markup(re.sub(r"^.*?(?=<svg)", "", text.getvalue(), count=1, flags=re.DOTALL))
