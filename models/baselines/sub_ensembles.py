"""The one kernel behind OzaBag, DDD, DP and RCD: sub-ensembles of trees, each of which may vote and may learn.

A sub-ensemble is a bag, or a single tree. Its trees vote as equals, and the sub-ensembles vote by their accuracy.
"""

import sys
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F64, U64, Array, Records
from ..core.jit import inlined, kernel
from ..core.learner import NO_TRIGGER, require, state
from ..core.platt import answer
from ..core.reasons import pauses
from ..core.rows import NO_CLASS, Answers, Layout, Rows
from ..core.snapshot import stored_record
from ..core.voting import FADED, accuracy, add_vote, clear, fade
from ..core.window import Window, push
from ..drift.detectors import DRIFT, Detector, observe
from ..trees.forest import Forest
from ..trees.leaves import FIRST_OWN, Scratch, exponentiate, learn, predict_leaf
from ..trees.sparsity import Sparsity, fill_zeros
from ..trees.splits import finish_row
from .bagging import MAX_TIMES, draw_times, seeded
from .ensemble import Ensemble

ACTIVE = 0  # the sub-ensemble whose errors the detector sees
SUB_ENSEMBLE = stored_record(
    "sub_ensemble", learns=("f8", MAX_TIMES), votes="?", **FADED
)  # how often, as a distribution's tail
COUNTERS = stored_record(
    "sub_ensemble_counters",
    rows="i8",  # labelled ones
    due="i8",  # the row count of the learner's next trigger
    level="i8",  # the detector's last signal
    detecting="?",
    uses_warnings="?",
)
_SUB_ENSEMBLE_VOTES, _ALL_VOTES = FIRST_OWN, FIRST_OWN + 1
_NO_DETECTOR, _NO_WINDOW = Detector.named("ddm"), Window(0, 0)  # stand-ins that the kernel leaves untouched


class KernelState(NamedTuple):
    """The parts of a learner that the kernel reads or changes."""

    forest: Forest
    sparsity: Sparsity
    calibration: F64
    sub_ensembles: Array
    counters: Array
    random: Array
    detector: Detector
    ring: Rows
    pushed: Array
    learners: Array  # room to list the slots that learn the current row
    times: Array  # and how often each does


@kernel
def _run_sub_ensembles(
    model: KernelState, full_at: int, rows: Rows, start: int, stop: int, answers: Answers, scratch: Scratch
) -> int:
    forest, counters, trees = model.forest, model.counters[0], model.forest.trees
    size, slots = len(trees) // len(model.sub_ensembles), len(trees)
    while not trees[slots - 1]["root"]:
        slots -= 1
    sub_ensembles = (slots + size - 1) // size
    for row in range(max(start, 0), stop):
        label, listed = int(rows.labels[row]), 0
        fill_zeros(model.sparsity, rows, row)
        for index in range(sub_ensembles):
            sub_ensemble = model.sub_ensembles[index]
            for slot in range(index * size, (index + 1) * size):
                tree = trees[np.uint64(slot)]
                if tree["root"]:
                    times = 0 if label == NO_CLASS else draw_times(model.random, sub_ensemble["learns"])
                    # Listing the learners spares a branch on each draw, which the processor could not foresee.
                    model.learners[listed], model.times[listed] = slot, times
                    listed += int(times > 0)
                    if sub_ensemble["votes"] or times:
                        predict_leaf(forest, tree["root"], rows, row, scratch, np.uint64(slot))  # type: ignore
        exponentiate(scratch, slots)
        wrong = _vote(model, sub_ensembles, size, label, scratch)
        answer(model.calibration, answers, row, scratch.classes[_ALL_VOTES], label)
        paused = pauses(answers, row)
        if label == NO_CLASS:
            if paused:
                return row + 1
            continue

        for place in range(listed):
            learn(forest, model.learners[place], rows, row, model.times[place], scratch, model.learners[place])
        if len(model.ring.labels):
            push(model.ring, model.pushed, rows, row)
        counters["rows"] += 1
        before = counters["level"]
        if counters["detecting"]:
            counters["level"] = observe(model.detector, wrong)
        alarm = counters["level"] == DRIFT or (counters["uses_warnings"] and counters["level"] != before)
        if (
            not finish_row(forest, scratch)
            or alarm
            or counters["rows"] == counters["due"]
            or model.pushed[0] == full_at
        ):
            return row + 1
        if paused:
            return row + 1
    return NO_TRIGGER


@inlined
def _vote(model: KernelState, sub_ensembles: int, size: int, label: int, scratch: Scratch) -> bool:
    """Sum the votes and score the sub-ensembles. Returns whether the active one was wrong."""
    overall, votes, wrong = scratch.classes[_ALL_VOTES], scratch.classes[_SUB_ENSEMBLE_VOTES], False
    clear(overall)
    for index in range(sub_ensembles):
        sub_ensemble = model.sub_ensembles[index]
        if sub_ensemble["votes"]:
            clear(votes)
            for slot in range(index * size, (index + 1) * size):
                add_vote(votes, scratch.likelihoods[np.uint64(slot)], 1.0)  # an empty slot's prediction is blank
            hit = add_vote(overall, votes, accuracy(sub_ensemble)) == label
            wrong |= index == ACTIVE and not hit
            if label != NO_CLASS:
                fade(sub_ensemble, hit, 1.0)
    return wrong


@dataclass(eq=False, kw_only=True)
class SubEnsembleLearner(Ensemble):
    """A learner whose trees form sub-ensembles of equal size."""

    sub_ensembles: Annotated[Records, SUB_ENSEMBLE, "sub_ensemble"] = state()
    counters: Annotated[Records, COUNTERS, "1"] = state()
    random: Annotated[U64, "1"] = state()

    @property
    @abstractmethod
    def _shape(self) -> tuple[int, int]:
        """The number of sub-ensembles, and of trees in each."""

    def _make_sub_ensembles(self, max_bytes: int, seed: int = 0) -> None:
        require(0 <= seed < 2**63, "seed", "from 0 to 2**63 - 1")
        self.tree_pool = self._new_tree_pool(max_bytes)
        self.sub_ensembles, self.counters, self.random = (
            np.zeros(self._shape[0], SUB_ENSEMBLE),
            np.zeros(1, COUNTERS),
            seeded(seed),
        )

    def _fits(self, layout: Layout) -> bool:
        return super()._fits(layout) and len(self.sub_ensembles) == self._shape[0]

    @property
    def _slot_count(self) -> int:
        return self._shape[0] * self._shape[1]

    def _bind(self, rows: Rows, start: int, stop: int, answers: Answers) -> partial[int]:
        forest, window = self.tree_pool.forest, self._window()
        lists = np.empty(len(forest.trees), np.uint64), np.empty(len(forest.trees), np.int64)
        model = KernelState(
            forest,
            self.sparsity,
            self.calibration,
            self.sub_ensembles,
            self.counters,
            self.random,
            self._detector(),
            window.ring,
            window.pushed,
            *lists,
        )
        scratch = Scratch.of(self.tree_pool.layout, pairs=len(forest.trees), own_votes=2)
        full_at = window.pushed.item() + window.free_rows() if window.size else sys.maxsize
        return partial(_run_sub_ensembles, model, full_at, rows, start, stop, answers, scratch)

    def _window(self) -> Window:
        return _NO_WINDOW

    def _detector(self) -> Detector:
        return _NO_DETECTOR

    @property
    def _trees(self) -> Array:
        """A view of the slots, as [sub-ensemble, member]."""
        return self.tree_pool.forest.trees.reshape(self._shape)

    def _create(self, sub_ensemble: int, learns: Array, votes: bool) -> None:
        """Fill a sub-ensemble with untrained trees."""
        size = self._trees.shape[1]
        self._trees[sub_ensemble] = 0
        for slot in range(sub_ensemble * size, (sub_ensemble + 1) * size):
            self.tree_pool.new_tree(slot)
        self._configure(sub_ensemble, learns, votes)

    def _configure(self, sub_ensemble: int, learns: Array, votes: bool) -> None:
        self.sub_ensembles[sub_ensemble] = learns, votes, 0, 0

    def _move(self, sub_ensemble: int, place: int, learns: Array) -> None:
        """Put a sub-ensemble's trees in another's place, where they vote."""
        self._trees[place] = self._trees[sub_ensemble]
        self._configure(place, learns, votes=True)
        self._remove(sub_ensemble)

    def _remove(self, sub_ensembles: int | slice) -> None:
        self._trees[sub_ensembles] = self.sub_ensembles[sub_ensembles] = 0

    def _accuracies(self) -> Array:
        """Each sub-ensemble's accuracy since it was configured."""
        return self.sub_ensembles["hits"] / np.maximum(self.sub_ensembles["trials"], 1)

    def _drop_tree(self) -> bool:
        """Empty the last occupied slot, so that the active sub-ensemble goes last."""
        occupied = np.flatnonzero(self.tree_pool.forest.trees["root"])
        if len(occupied) == 1:
            return False
        self.tree_pool.forest.trees[occupied[-1]] = 0
        self.sub_ensembles[~self._trees["root"].any(axis=1)] = 0  # or one that has gone could win on its old score
        return True
