"""A single Hoeffding tree with naive Bayes leaves (Domingos and Hulten, 2000)."""

from dataclasses import dataclass
from functools import partial

from .core.arrays import F64
from .core.jit import kernel
from .core.learner import NO_TRIGGER, Event
from .core.platt import answer
from .core.reasons import pauses
from .core.rows import NO_CLASS, Answers, Rows
from .core.snapshot import stored
from .trees.forest import Forest
from .trees.leaves import Scratch, exponentiate, learn, predict_leaf
from .trees.pool import TreeLearner
from .trees.sparsity import Sparsity, fill_zeros
from .trees.splits import finish_row


@kernel
def _run_tree(
    forest: Forest,
    sparsity: Sparsity,
    calibration: F64,
    rows: Rows,
    start: int,
    stop: int,
    answers: Answers,
    scratch: Scratch,
) -> int:
    for row in range(max(start, 0), stop):
        fill_zeros(sparsity, rows, row)
        predict_leaf(forest, forest.trees[0]["root"], rows, row, scratch, 0)
        exponentiate(scratch, 1)
        answer(calibration, answers, row, scratch.likelihoods[0], int(rows.labels[row]))
        paused = pauses(answers, row)
        if rows.labels[row] != NO_CLASS:
            learn(forest, 0, rows, row, 1, scratch, 0)
            if not finish_row(forest, scratch):
                return row + 1
        if paused:
            return row + 1
    return NO_TRIGGER


@stored("HoeffdingTree")
@dataclass(eq=False, kw_only=True)
class HoeffdingTree(TreeLearner):
    """The fastest learner. It never forgets, so it notices no drift.

    >>> tree = HoeffdingTree()
    >>> tree.learn_one({"amount": 12.5, "country": "NL"}, "ok")
    >>> tree.predict_one({"amount": 14.0})
    'ok'
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tree_pool = self._new_tree_pool(max_bytes=self.max_bytes * 3 // 4)
        self.tree_pool.new_tree(0)

    def _bind(self, rows: Rows, start: int, stop: int, answers: Answers) -> partial[int]:
        return partial(
            _run_tree,
            self.tree_pool.forest,
            self.sparsity,
            self.calibration,
            rows,
            start,
            stop,
            answers,
            Scratch.of(self.tree_pool.layout),
        )

    def _on_trigger(self) -> list[Event]:
        self.tree_pool.reserve()
        return []
