"""The charts of accuracy, concepts and events by row, and of a Droplets model's spheres."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from ....models import Droplets
from ..timeline import Timeline
from .drawing import GREY, chart, colour, legend, shortened
from .page import Chart

_MARKS = {"drift": ("v", "#c9384a"), "recurrence": ("o", "#1c7a3d")}
_MOST_CLASSES_NAMED = 30


def accuracy_over_time(
    timelines: dict[str, Timeline], rows: int, true_drifts: Sequence[int] = (), true_concepts: Sequence[int] = ()
) -> Chart:
    """Each learner's faded accuracy, above a strip for each one's concepts and events."""
    strips = {name: (line.concepts, line.marks) for name, line in timelines.items() if line.marks}
    if true_concepts:
        strips = {"truth": (list(zip([0, *true_drifts], true_concepts, strict=True)), []), **strips}

    def draw(figure: Figure) -> None:
        heights = [2.6, 0.3 * len(strips)] if strips else [1]
        top, *below = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
        keys = {name: top.plot(line.rows, line.faded, linewidth=1.3)[0] for name, line in timelines.items()}
        settled = np.concatenate([line.faded[len(line.faded) // 50 :] for line in timelines.values()])
        low, high = max(0, settled.min(initial=1) - 0.02), min(1, settled.max(initial=0) + 0.01)
        top.set(xlim=(0, rows), ylabel="faded accuracy", ylim=(low, high) if low < high else (0, 1))
        top.yaxis.set_major_formatter(PercentFormatter(1))
        top.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        top.xaxis.set_major_locator(MaxNLocator(int(figure.get_figwidth() * 0.9), integer=True))
        top.grid(axis="y")
        for row in true_drifts:
            keys["true drift"] = top.axvline(row, color=GREY, linestyle=":", linewidth=1)
        for axes in below:
            keys |= _draw_strips(axes, strips, rows, figure.get_figwidth())
        [top, *below][-1].set_xlabel("row")
        legend(figure, [*keys.values()], [*keys])

    ends = ", ".join(f"{line.faded[-1]:.1%} for {name}" for name, line in timelines.items() if len(line.faded))
    description = f"Faded accuracy at the row that was predicted. It ends at {ends or 'no figure'}."
    description += " The strips below show the concepts, and where each event was raised." * bool(strips)
    return chart(description, draw, 3 + 0.3 * len(strips), wide=True)


def _draw_strips(axes: Any, strips: dict[str, Any], rows: int, inches: float) -> dict[str, Line2D]:
    keys = {}
    for level, (name, (concepts, marks)) in enumerate(strips.items()):
        numbers: dict[int, int] = {}
        # A learner that never names a concept gets no strip, only its marks.
        spans = zip(concepts, [*concepts[1:], (rows, 0)], strict=True) if len(concepts) > 1 or name == "truth" else ()
        for (start, concept), (end, _) in spans:
            length, shade = min(end, rows) - start, colour(numbers.setdefault(concept, len(numbers)), pale=True)
            axes.barh(level, length, left=start, height=0.8, color=shade)
            if (room := inches * length / rows) > 0.4:
                label = f"f{concept}" if name == "truth" else f"concept {concept}" if room > 1.3 else concept
                axes.text(start + length / 2, level, label, ha="center", va="center", fontsize=9)
        for kind, (shape, shade) in _MARKS.items():
            if places := [row for row, found in marks if found == kind]:
                (keys[kind],) = axes.plot(places, [level] * len(places), shape, color=shade, markersize=5)
    axes.set_yticks(range(len(strips)), strips)
    axes.set_ylim(len(strips) - 0.5, -0.5)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    return keys


def can_draw_spheres(learner: object) -> bool:
    return isinstance(learner, Droplets) and learner.encoder.layout.columns == (2, 0) and len(learner.store) > 0


def spheres(title: str, model: Droplets) -> Chart:
    """A model of two features, in the features' own units."""
    centres, radii, labels = model.spheres()
    radii = np.where(np.isinf(radii), 10 * np.ptp(centres, axis=0) + 1, radii)  # along an unused feature
    counts = Counter(map(str, labels))
    named = sorted(label for label, _ in counts.most_common(_MOST_CLASSES_NAMED))
    colours = {label: colour(number) for number, label in enumerate(named)}
    shades = [colours.get(str(label), GREY) for label in labels]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        options = {"units": "xy", "offsets": centres, "offset_transform": axes.transData, "linewidths": 0.5}
        alpha = 0.3 if len(labels) < 200 else 0.12
        axes.add_collection(
            EllipseCollection(2 * radii[:, 0], 2 * radii[:, 1], 0, color=shades, alpha=alpha, **options)
        )
        axes.scatter(*centres.T, s=2, color=shades)
        axes.set(title=title, xlabel=model.encoder.numeric[0], ylabel=model.encoder.numeric[1])
        keys = [*zip(map(shortened, named), colours.values(), strict=True)]
        keys += [(f"{len(counts) - len(named)} other classes", GREY)] * (len(counts) > len(named))
        handles = [Line2D([], [], marker="o", linestyle="", color=shade) for _, shade in keys]
        legend(figure, handles, [name for name, _ in keys])

    return chart(f"{title}: {len(labels):,} spheres, coloured by their {len(counts):,} classes.", draw, 3.8)
