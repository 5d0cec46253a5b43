"""What a held row takes of `held_bytes`, and which rows are held when not all of them fit.

A sample of the rows is then held for the whole wait. A hash of the id chooses it, so it favours no class.
"""

from typing import Any, NamedTuple

import numpy as np

from ....models.core.arrays import Array
from ....models.core.batch import CATEGORICAL, Batch
from ....models.core.jit import inlined, subroutine
from ....models.core.snapshot import stored_record

ROW_BYTES, CELL_BYTES = 40, 6
EARLY_LABEL_BYTES = 200  # besides its key and value
ALL_ROWS = 2**16  # the sample's share, when every row is held
_RECENT_TEXTS = 4096
_LONGEST_SHARED_TEXT = 64  # bytes. A block stores each name once, so short ones that recur cost next to nothing
_TEXT_BYTES = 16  # besides its characters

BUDGET = stored_record("join_budget", share="i8", refused="i8", recent_texts=("i8", _RECENT_TEXTS))


class TextSizes(NamedTuple):
    """The length in bytes of each feature name and label of a batch, sorted by token."""

    tokens: Array
    lengths: Array

    @classmethod
    def of(cls, batch: Batch) -> TextSizes:
        texts = batch.names | batch.labels
        tokens = np.fromiter(texts, np.int64, len(texts))
        lengths = np.array([len(str(text).encode()) for text in texts.values()], np.int64)
        return cls(tokens[order := tokens.argsort()], lengths[order])


def new_budget() -> Array:
    budget = np.zeros(1, BUDGET)
    budget["share"] = ALL_ROWS
    return budget


@inlined
def text_size(budget: Any, sizes: TextSizes, token: int) -> int:
    """What a feature's name or a label adds to a row's size: nothing if it is short and was seen lately."""
    token &= ~CATEGORICAL
    slot = (token >> 1) % _RECENT_TEXTS
    return 0 if budget["recent_texts"][slot] == token else _new_text_size(budget["recent_texts"], slot, sizes, token)


@subroutine
def _new_text_size(recent: Array, slot: int, sizes: TextSizes, token: int) -> int:
    low, high = 0, len(sizes.tokens) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sizes.tokens[middle] < token else (low, middle)
    if sizes.lengths[low] <= _LONGEST_SHARED_TEXT:
        recent[slot] = token
    return _TEXT_BYTES + sizes.lengths[low]


@inlined
def is_sampled(budget: Any, row: Any) -> bool:
    return row["rank"] < budget["share"]


@inlined
def shrink_sample(budget: Any) -> None:
    budget["share"], budget["refused"] = budget["share"] * 7 // 8, 0


@inlined
def note_refusal(budget: Any, waiting: int, has_room: bool) -> None:
    """Grow the sample again, a little at a time, while there is room to spare."""
    budget["refused"] += 1
    if has_room and budget["refused"] > waiting // 16:
        budget["share"], budget["refused"] = min(budget["share"] * 9 // 8 + 1, ALL_ROWS), 0
