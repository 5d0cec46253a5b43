"""What the engine asks a learner to do with each row of a batch, when labels may come late or not at all.

A memo is what a learner wants back with a row's late label. Only the learner can read it. Zeros at its end mean
nothing, and a memo of only zeros is none. Its first four bytes are a note: any number that the learner chooses.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .arrays import I64, U8
from .jit import inlined

ARRIVE = 1  # the row is new: count it in the profiles, answer it, and write its memo
REPORT = 2  # its label has become known: count that in the profiles
RETRACT = 4  # its label was reported before and is now withdrawn
TRAIN = 8  # learn the row and its label
PROMPT = ARRIVE | REPORT | TRAIN  # a row that brings its own label
NO_TIME = NO_MEMO = NO_NOTE = -1
NOTE_BYTES = 4


@dataclass(eq=False)
class RowActions:
    """An action, an event time and a memo for each row of a batch."""

    actions: U8  # [row]: a sum of the flags above
    times: I64  # [row]: milliseconds, or NO_TIME
    memo_of: I64  # [row]: an index into `memos`, or NO_MEMO
    memos: U8  # [memo, byte]. A learner may replace it with a wider copy

    @classmethod
    def without_memos(cls, actions: U8, times: I64 | None = None) -> Self:
        times = np.full(len(actions), NO_TIME) if times is None else times
        return cls(actions, times, np.full(len(actions), NO_MEMO), np.zeros((0, 0), np.uint8))

    def reserve(self, memo_bytes: int) -> None:
        """Make the memos at least so wide."""
        if memo_bytes > self.memos.shape[1]:
            self.memos = np.pad(self.memos, ((0, 0), (0, memo_bytes - self.memos.shape[1])))

    def of_step(self, order: I64) -> StepActions:
        """The same for a kernel that takes the rows in `order`."""
        return StepActions(order, self.actions, self.times, self.memo_of, self.memos)


class StepActions(NamedTuple):
    """`RowActions` as a kernel reads them. All are empty in Python's calls, where no label is late."""

    order: I64  # the batch's row for each of the step's
    actions: U8
    times: I64
    memo_of: I64
    memos: U8


NO_ACTIONS = RowActions.without_memos(np.zeros(0, np.uint8)).of_step(np.zeros(0, np.int64))


@inlined
def action_of(step: StepActions, row: int, labelled: bool) -> int:
    """Without actions, a labelled row is PROMPT. Any other is only answered, which is the action 0."""
    return int(step.actions[step.order[row]]) if len(step.actions) else PROMPT * labelled


@inlined
def time_of(step: StepActions, row: int) -> int:
    return int(step.times[step.order[row]]) if len(step.times) else NO_TIME


@inlined
def memo_index(step: StepActions, row: int) -> int:
    """The index of a row's memo in `step.memos`, or NO_MEMO."""
    return int(step.memo_of[step.order[row]]) if len(step.memo_of) else NO_MEMO


@inlined
def published_note(step: StepActions, row: int, fresh: int) -> int:
    """The note of the answer that was published for a row. If it arrives now, that is `fresh`, and its memo keeps it.

    A note is NO_NOTE, or from 0 to 2**32 - 2. A late label without a memo has NO_NOTE.
    """
    index = memo_index(step, row)
    if index == NO_MEMO:
        return fresh
    if action_of(step, row, False) & ARRIVE:
        write_number(step.memos[index], 0, fresh + 1)
    return read_number(step.memos[index], 0) - 1


@inlined
def write_number(memo: U8, first: int, number: int) -> None:
    """Write a number's lowest four bytes."""
    for byte in range(4):
        memo[first + byte] = number >> 8 * byte & 255


@inlined
def read_number(memo: U8, first: int) -> int:
    number = 0
    for byte in range(4):
        number |= np.int64(memo[first + byte]) << 8 * byte
    return int(number)
