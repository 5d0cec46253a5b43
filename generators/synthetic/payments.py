"""Card payments with two kinds of fraud, which is reported days late. The tutorial uses them.

A hacked terminal makes most of its payments fraud for three weeks. A stolen card makes a burst of large payments,
often for things that are easy to sell. Neither shows in one payment's amount alone.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..errors import SourceError
from ..files.storage import create, format_ending, naming_failures

_DAYS, _PAYMENTS_A_DAY, _CARDS, _TERMINALS = 90, 1000, 2000, 400
_DAY = 86_400  # seconds
_START = np.datetime64("2026-01-01T00:00:00")
_HACKED_DAYS, _BURST = 21, 6
_GOODS = ["fresh bread", "weekly groceries", "train ticket", "coffee and cake", "running shoes", "petrol station"]
_RESALE = ["gift card", "mobile phone", "game console"]
_MANNERS = ["in store", "online order", "by phone", "self checkout"]


def payments(seed: int = 1) -> pa.Table:
    """About 90,000 payments in time order. `reported_at` is when a fraud became known, and null for the others."""
    rng, count = np.random.default_rng(seed), _DAYS * _PAYMENTS_A_DAY
    seconds = rng.integers(_DAYS, size=count) * _DAY + (rng.normal(14, 4, count) % 24 * 3600).astype(int)
    cards = rng.integers(_CARDS, size=count)
    terminals = (cards * 7 + rng.integers(12, size=count)) % _TERMINALS  # each card keeps to a dozen
    is_fraud = np.zeros(count, bool)
    for began in range(-_HACKED_DAYS * _DAY, _DAYS * _DAY, 4 * _DAY):
        hacked = (terminals == rng.integers(_TERMINALS)) & (began <= seconds) & (seconds < began + _HACKED_DAYS * _DAY)
        is_fraud |= hacked & (rng.random(count) < 0.8)

    thefts = _DAYS
    stolen = np.arange(count + thefts * _BURST) >= count
    bursts = rng.integers(_DAYS * _DAY - _DAY // 8, size=(thefts, 1)) + rng.integers(_DAY // 8, size=(thefts, _BURST))
    seconds = np.append(seconds, bursts)
    cards = np.append(cards, rng.integers(_CARDS, size=thefts).repeat(_BURST))
    terminals = np.append(terminals, rng.integers(_TERMINALS, size=thefts * _BURST))
    is_fraud, count = np.append(is_fraud, stolen[count:]), len(stolen)

    amounts = np.exp(rng.normal(3.2, 0.6, _CARDS)[cards] + rng.normal(0, 0.5, count) + 1.2 * stolen).round(2)
    resale = rng.random(count) < np.where(stolen, 0.6, 0.04)
    goods = np.where(resale, rng.choice(_RESALE, count), rng.choice(_GOODS, count))
    times, order = _START + seconds, np.argsort(seconds, kind="stable")
    table = pa.table(
        {
            "time": times,
            "card": np.char.add("c", cards.astype(str)),
            "terminal": np.char.add("t", terminals.astype(str)),
            "amount": amounts,
            "description": np.char.add(np.char.add(goods, " "), rng.choice(_MANNERS, count)),
            "reported_at": pa.array(times + rng.integers(_DAY, 7 * _DAY, count), mask=~is_fraud),
            "label": np.where(is_fraud, "fraud", "ok"),
        }
    )
    return table.take(order).add_column(0, "id", [np.char.add("p", np.arange(count).astype(str))])


def write_payments(path: Path, seed: int = 1, limit: int | None = None) -> None:
    """Write the payments as CSV."""
    with naming_failures(path):
        if format_ending(path) != ".csv":
            raise SourceError("the payments have ids and times, and are written only as .csv")
        table = payments(seed).slice(0, limit)
        with create(path) as file:
            file.write(",".join(table.column_names).encode() + b"\n")
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
