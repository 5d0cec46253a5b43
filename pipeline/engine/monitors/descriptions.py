"""What has happened to a broken feature, in plain terms."""

from typing import Any

from ....models.core.arrays import Records
from .statistics import IS_CATEGORY, IS_NEW, LEVEL, MAGNITUDE, PRESENT, REPEATS, SPREAD

_LEAST_UNIT = 2.2  # as a power of two


def describe(references: Records) -> tuple[str, str]:
    """The kind of change and a phrase about it, from the feature's statistics after a block that was out of bounds."""
    out, was, now = references["excess"] > 1, references["mean"], references["last"]
    if out[PRESENT]:
        return "missing", f"is missing in {1 - now[PRESENT]:.0%} of rows; it was in {1 - was[PRESENT]:.0%}"
    if out[IS_CATEGORY]:
        is_text = now[IS_CATEGORY] > was[IS_CATEGORY]
        return "type", "has text in place of numbers" if is_text else "has numbers in place of text"
    if out[REPEATS]:
        return "stuck", "has the same value in nearly every row"
    if out[IS_NEW]:
        return "new_categories", f"has a new value in {now[IS_NEW]:.0%} of rows; it had in {was[IS_NEW]:.0%}"
    if was[IS_CATEGORY] > 0.5:
        return "shift", "has its values in other shares"
    if factor := _new_unit(references[MAGNITUDE]):
        size = f"{_rounded(factor)} times as large" if factor > 1 else f"1/{_rounded(1 / factor)} as large"
        return "unit", f"has values about {size}"
    if references["excess"][LEVEL] >= min(1, references["excess"][SPREAD]):
        return "shift", f"has {'higher' if now[LEVEL] > was[LEVEL] else 'lower'} values"
    return "spread", f"varies {'more' if now[SPREAD] > was[SPREAD] else 'less'}"


def _new_unit(magnitude: Any) -> float | None:
    """The factor, if all values have been multiplied by one. Their logarithms then vary as much as before."""
    power, before, after = magnitude["last"] - magnitude["mean"], magnitude["within"], magnitude["last_within"]
    is_alike = before / 4 - 0.01 <= after <= 4 * before + 0.01
    return 2.0 ** min(max(power, -1000), 1000) if abs(power) > _LEAST_UNIT and is_alike else None


def _rounded(factor: float) -> str:
    return f"{float(f'{factor:.0e}'):,.10g}"
