"""A learner's events against a generator's truth."""

from bisect import bisect_right
from functools import cache
from typing import Any

import numpy as np

from ...generators.synthetic.stream import FAMILIES, ConceptSequence, SyntheticStream
from ...models.core.learner import Event

SCORED = ("drift", "recurrence", "new_concept")
_GRACE_ROWS = 500  # a verdict this soon after a change is still about the concept before
_SAMPLE_ROWS = 50_000


def score_events(events: list[Event], truth: SyntheticStream | ConceptSequence, rows: int) -> dict[str, Any]:
    """A change's first drift event is the one that finds it. Any other is a false alarm."""
    points = [point for point in truth.drift_points if point < rows]
    # A gradual change shows two widths before its middle, when one row in 3,000 is of the new concept.
    onsets = [
        max(point - 2 * width * (width > 1), (earlier + point) // 2)
        for earlier, point, width in zip([0, *truth.drift_points], truth.drift_points, truth.widths, strict=False)
    ]
    found: list[list[int]] = [[] for _ in truth.concepts]
    meanings, recognised = {0: truth.concepts[0]}, set()
    stage = claimed = right = 0
    for event in events:
        row = event["n"] - 1
        if event["type"] == "drift":
            found[stage := bisect_right(onsets, row)].append(row)
            continue
        stage = max(stage, bisect_right(points, row - _GRACE_ROWS))
        meaning = meanings.setdefault(event["concept"], truth.concepts[stage])
        if event["type"] == "recurrence":
            claimed += 1
            if meaning == truth.concepts[stage]:
                right += 1
                recognised.add(stage)

    returns = {stage for stage in range(1, len(points) + 1) if truth.concepts[stage] in truth.concepts[:stage]}
    return {
        "changes": [
            {
                "row": point,
                "width": truth.widths[index],
                "labels_altered": _labels_altered(truth.family, *truth.concepts[index : index + 2]),
                "drift_events": len(found[index + 1]),
                "delay": found[index + 1][0] - point if found[index + 1] else None,
            }
            for index, point in enumerate(points)
        ],
        "false_alarms": len(found[0]) + sum(len(rows[1:]) for rows in found[1:]),
        "recurrence_events": claimed,
        "right_recurrence_events": right,
        "returns": len(returns),
        "recognised_returns": len(returns & recognised),
    }


@cache
def _labels_altered(family: str, old: int, new: int) -> float:
    """The share of the new concept's rows, whose classes are balanced, that the old one would label otherwise."""
    rows = FAMILIES[family].draw(np.random.default_rng(0), _SAMPLE_ROWS)
    before, after = (FAMILIES[family].concepts[concept](rows) for concept in (old, new))
    return round(float((before[~after].mean() + 1 - before[after].mean()) / 2), 3)
