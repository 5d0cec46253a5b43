"""Agrawal (Agrawal, Imielinski and Swami, 1993): ten rules that sort loan applicants into two groups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .family import Columns, Family

Mask = NDArray[np.bool_]

_PERTURBATION = 0.05
_RANGES = {
    "salary": (20_000, 150_000),
    "commission": (10_000, 75_000),
    "age": (20, 80),
    "hyears": (1, 30),
    "loan": (0, 500_000),
}


def _house_value_range(zipcode: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    typical = (9 - zipcode) * 100_000
    return 0.5 * typical, 1.5 * typical


def _draw(rng: np.random.Generator, count: int) -> Columns:
    salary = rng.uniform(*_RANGES["salary"], count)
    zipcode = rng.integers(9, size=count)
    return {
        "salary": salary,
        "commission": rng.uniform(*_RANGES["commission"], count) * (salary < 75_000),
        "age": rng.integers(*_RANGES["age"], count, endpoint=True),
        "elevel": rng.integers(5, size=count),
        "car": rng.integers(20, size=count),
        "zipcode": zipcode,
        "hvalue": rng.uniform(*_house_value_range(zipcode)),
        "hyears": rng.integers(*_RANGES["hyears"], count, endpoint=True),
        "loan": rng.uniform(*_RANGES["loan"], count),
    }


def _perturb(rng: np.random.Generator, rows: Columns) -> Columns:
    moved = dict(rows)
    for name, (low, high) in (_RANGES | {"hvalue": _house_value_range(rows["zipcode"])}).items():
        shift = _PERTURBATION * (high - low) * rng.uniform(-1, 1, len(rows[name]))
        moved[name] = np.clip(rows[name] + shift, low, high)
    moved["commission"] *= rows["commission"] > 0  # no commission stays none
    moved["age"], moved["hyears"] = moved["age"].round(), moved["hyears"].round()
    return moved


def _within(rows: Columns, values: NDArray[Any], *limits_by_age: tuple[int, int]) -> Mask:
    """Whether each value is within the limits for its row's age: under 40, 40 to 59, or 60 and over."""
    low, high = np.array(limits_by_age)[np.digitize(rows["age"], (40, 60))].T
    return (low <= values) & (values <= high)


def _income(rows: Columns) -> NDArray[Any]:
    return rows["salary"] + rows["commission"]


def _usual_pay(rows: Columns, pay: NDArray[Any]) -> Mask:
    return _within(rows, pay / 1000, (50, 100), (75, 125), (25, 75))


def _usual_education(rows: Columns) -> Mask:
    return _within(rows, rows["elevel"], (0, 1), (1, 3), (2, 4))


def _salary_fits_education(rows: Columns) -> Mask:
    salary = rows["salary"] / 1000
    return np.where(
        _usual_education(rows),
        _within(rows, salary, (25, 75), (50, 100), (50, 100)),
        _within(rows, salary, (50, 100), (75, 125), (25, 75)),
    )


def _loan_fits_salary(rows: Columns) -> Mask:
    loan = rows["loan"] / 1000
    return np.where(
        _usual_pay(rows, rows["salary"]),
        _within(rows, loan, (100, 300), (200, 400), (300, 500)),
        _within(rows, loan, (200, 400), (300, 500), (100, 300)),
    )


def _after_education(rows: Columns) -> NDArray[Any]:
    return 2 * _income(rows) / 3 - 5000 * rows["elevel"]


def _equity(rows: Columns) -> NDArray[Any]:
    return rows["hvalue"] * np.maximum(rows["hyears"] - 20, 0) / 10


AGRAWAL = Family(
    draw=_draw,
    concepts={
        1: lambda rows: (rows["age"] < 40) | (rows["age"] >= 60),
        2: lambda rows: _usual_pay(rows, rows["salary"]),
        3: _usual_education,
        4: _salary_fits_education,
        5: _loan_fits_salary,
        6: lambda rows: _usual_pay(rows, _income(rows)),
        7: lambda rows: 2 * _income(rows) / 3 - rows["loan"] / 5 > 20_000,
        8: lambda rows: _after_education(rows) > 20_000,
        9: lambda rows: _after_education(rows) - rows["loan"] / 5 > 10_000,
        10: lambda rows: _after_education(rows) + _equity(rows) / 5 > 10_000,
    },
    classes=("groupA", "groupB"),
    categories={
        "elevel": [f"level{number}" for number in range(5)],
        "car": [f"car{number}" for number in range(1, 21)],
        "zipcode": [f"zipcode{number}" for number in range(1, 10)],
    },
    perturb=_perturb,
)
