"""OAUE: the Online Accuracy Updated Ensemble (Brzezinski and Stefanowski, 2014)."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from ..core.arrays import F32, F64, I64, Records, within
from ..core.jit import inlined, kernel
from ..core.learner import NO_TRIGGER, Event, require, state
from ..core.platt import answer
from ..core.reasons import pauses
from ..core.rows import NO_CLASS, Answers, Layout, Rows
from ..core.snapshot import stored, stored_record
from ..core.voting import add_vote, clear, top_class
from ..trees.forest import Forest
from ..trees.leaves import FIRST_OWN, Scratch, exponentiate, learn, predict_leaf
from ..trees.sparsity import Sparsity, fill_zeros
from ..trees.splits import finish_row
from .ensemble import Ensemble

MEMBER = stored_record("oaue_member", error_sum="f8", rows="f8")
COUNTERS = stored_record("oaue_counters", place="i8", guessing_error="f8")  # the rows into this window, and MSEr
_MIN_ERROR = 1e-9  # keeps a weight finite where a window has one class


@stored("Weighting")
class Weighting(NamedTuple):
    """The recent errors from which the members' weights are computed."""

    counters: Annotated[Records, COUNTERS, "1"]
    members: Annotated[Records, MEMBER, "member"]
    errors: Annotated[F32, "row member"]  # (1 - P(true class))^2
    class_counts: Annotated[I64, "class"]  # in this window


@kernel
def _run_members(
    forest: Forest,
    weighting: Weighting,
    sparsity: Sparsity,
    calibration: F64,
    rows: Rows,
    start: int,
    stop: int,
    answers: Answers,
    scratch: Scratch,
) -> int:
    """Run until the window is full. The slot after the members' is the candidate's."""
    counters, trees, votes = weighting.counters[0], forest.trees, scratch.classes[FIRST_OWN]
    for row in range(max(start, 0), stop):
        label = int(rows.labels[row])
        fill_zeros(sparsity, rows, row)
        for slot in range(len(trees)):
            if trees[slot]["root"]:
                predict_leaf(forest, trees[slot]["root"], rows, row, scratch, slot)
        exponentiate(scratch, len(weighting.members))
        clear(votes)
        for slot in range(len(weighting.members)):
            if trees[slot]["root"]:
                prediction, member = scratch.likelihoods[slot], weighting.members[slot]
                add_vote(votes, prediction, _weight(member, counters["guessing_error"]))
                if label != NO_CLASS:
                    _record(weighting, slot, (1.0 - prediction[label] * top_class(prediction)[1]) ** 2)
        answer(calibration, answers, row, votes, label)
        paused = pauses(answers, row)
        if label == NO_CLASS:
            if paused:
                return row + 1
            continue

        for slot in range(len(trees)):
            if trees[slot]["root"]:
                learn(forest, slot, rows, row, 1, scratch, slot)
        weighting.class_counts[label] += 1
        counters["place"] += 1
        if not finish_row(forest, scratch) or counters["place"] == len(weighting.errors):
            return row + 1
        if paused:
            return row + 1
    return NO_TRIGGER


@inlined
def _weight(member: Any, guessing_error: float) -> float:
    """A member's weight, 1 / (MSEr + MSEi), with one division."""
    rows = max(member["rows"], 1.0)
    return rows / (rows * (guessing_error + _MIN_ERROR) + max(member["error_sum"], 0.0))


@inlined
def _record(weighting: Weighting, slot: int, error: float) -> None:
    """Put a member's error in place of the one from a window ago."""
    member, errors = weighting.members[slot], weighting.errors[np.uint64(weighting.counters[0]["place"])]
    oldest, errors[slot] = np.float64(errors[slot]), error
    member["error_sum"] += np.float64(errors[slot]) - oldest
    member["rows"] = min(member["rows"] + 1.0, len(weighting.errors))


@stored("OAUE")
@dataclass(eq=False, kw_only=True)
class OAUE(Ensemble):
    """Trees weighted by their recent squared error. Each window's new tree replaces the weakest; it has no detector.

    >>> model = OAUE(window_size=200)
    >>> model.learn_one({"shop": "web"}, "fraud")
    >>> model.predict_one({"shop": "web"})
    'fraud'
    """

    ensemble_size: int = 10
    window_size: int = 500  # d

    weighting: Weighting = state()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.ensemble_size <= 50, "ensemble_size", "from 1 to 50")
        require(10 <= self.window_size <= 10_000, "window_size", "from 10 to 10000")
        errors = np.zeros((self.window_size, self.ensemble_size), np.float32)
        self.weighting = Weighting(
            np.zeros(1, COUNTERS), np.zeros(self.ensemble_size, MEMBER), errors, np.zeros(0, np.int64)
        )
        self.tree_pool = self._new_tree_pool(self.max_bytes * 3 // 4 - errors.nbytes)
        self.tree_pool.new_tree(0)  # the first tree is a member from the start, so that there are answers

    def _bind(self, rows: Rows, start: int, stop: int, answers: Answers) -> partial[int]:
        scratch = Scratch.of(self.tree_pool.layout, pairs=self.ensemble_size + 1, own_votes=1)
        model = self.tree_pool.forest, self.weighting, self.sparsity, self.calibration
        return partial(_run_members, *model, rows, start, stop, answers, scratch)

    def _on_trigger(self) -> list[Event]:
        self._reserve()
        if self.weighting.counters.item()[0] == self.window_size:
            self._end_window()
            self._reserve()
        return []

    def _end_window(self) -> None:
        counters, members, errors, class_counts = self.weighting
        shares = [count / self.window_size for count in class_counts.tolist()]
        counters[0] = 0, sum(share * (1 - share) ** 2 for share in shares)
        class_counts.fill(0)
        trees, candidate = self.tree_pool.forest.trees, self.ensemble_size
        roots = trees["root"].tolist()
        if roots[candidate]:
            slot = roots.index(0) if 0 in roots else max(self._errors())[1]
            trees[slot] = trees[candidate]
            members[slot] = errors[:, slot] = 0
        self.tree_pool.new_tree(candidate)

    def _errors(self) -> list[tuple[float, int]]:
        """Each member's MSEi and its slot."""
        members = zip(self.tree_pool.forest.trees["root"].tolist(), self.weighting.members.tolist(), strict=False)
        return [(total / max(rows, 1), slot) for slot, (root, (total, rows)) in enumerate(members) if root]

    def _drop_tree(self) -> bool:
        """Drop the weakest member. The candidate stays, or nothing new could be learnt."""
        errors = self._errors()
        if len(errors) > 1:
            self.tree_pool.forest.trees[max(errors)[1]] = 0
        return len(errors) > 1

    def _resize(self, layout: Layout) -> None:
        super()._resize(layout)
        counts = self.weighting.class_counts
        self.weighting = self.weighting._replace(class_counts=np.pad(counts, (0, layout.classes - len(counts))))

    def _fits(self, layout: Layout) -> bool:
        counters, _, errors, class_counts = self.weighting
        return (
            super()._fits(layout)
            and (*errors.shape, len(class_counts)) == (self.window_size, self.ensemble_size, layout.classes)
            and within(counters["place"], 0, self.window_size)
        )

    @property
    def _slot_count(self) -> int:
        return self.ensemble_size + 1  # the last is the candidate

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(array.nbytes for array in self.weighting)
