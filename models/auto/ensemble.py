"""`auto`'s kernel: each row goes through the base models, the stacker and the calibration, and is then learnt."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..core.actions import ARRIVE, NO_MEMO, NO_NOTE, TRAIN, action_of, memo_index, published_note
from ..core.arrays import F32, F64, I64, U8, Array, Records
from ..core.bound_call import Typed
from ..core.jit import inlined, kernel
from ..core.learner import NO_TRIGGER
from ..core.reasons import pauses
from ..core.rows import NO_CLASS, Answers, Rows
from ..core.simd import WIDTH, padded, store
from ..core.snapshot import stored_record
from ..core.voting import answer
from ..core.window import push
from ..drift.change_point import ChangePoint, observe_error
from . import booster, calibration, class_shares, linear, memo, neighbours, sparse_linear, stacker
from .booster import Trees, TreeScratch
from .class_shares import ClassShares
from .linear import Linear, LinearScratch
from .neighbours import Neighbours, NeighbourScratch
from .scaling import Scale
from .sparse_parts import MAX_DERIVED, PreparedRows
from .stacker import Stacker, StackerScratch

TREES, PREVIOUS, RECALLED, SLOW_LINEAR, FAST_LINEAR, NEIGHBOURS = range(6)
SLOW_TREES = stacker.FIRST_LONG_MEMORY
SPARSE_LINEAR = SLOW_TREES + 1
BASE_MODELS = {
    "trees": [TREES, PREVIOUS, RECALLED],
    "linear": [SLOW_LINEAR, FAST_LINEAR],
    "neighbours": [*range(NEIGHBOURS, NEIGHBOURS + neighbours.BASE_MODELS)],
    "slow_trees": [SLOW_TREES],
    "sparse_linear": [*range(SPARSE_LINEAR, SPARSE_LINEAR + sparse_linear.RATES)],
}
# Counts of labelled rows: all so far, those that the trees got right, and those at the next trigger.
COUNTERS = stored_record("auto_counters", n="i8", hits="i8", next_trigger="i8")
_LINEAR_RATES = 0.03, 1.0
_ROWS_AHEAD = 32
_NEGLIGIBLE_WEIGHT = 0.1
_RARE = 0.1  # of an even share of the rows
_RARE_DISCOUNT = 3.5  # on the evidence: with so few trials there are fewer chances of a false alarm
# The fewest rows on which errors raise an alarm. Where labels are late anyway, little is lost by waiting for more.
_PROMPT_SPAN, _LATE_SPAN = 6, 40


class KernelState(NamedTuple):
    """The parts of `Auto` that the kernel reads or changes."""

    counters: Records
    boosters: tuple[Trees, Trees, Trees]  # the latest trees, those that they replaced, and the recalled ones
    priors: F32  # the latest trees'
    slow_trees: Trees
    scale: Scale
    neighbours: Neighbours
    linears: tuple[Linear, Linear]
    stacker: Stacker
    calibration: Records
    all_errors: ChangePoint
    rare_errors: ChangePoint
    shares: ClassShares
    evidence: float  # that raises an alarm
    alarm: int  # the row of the last one
    min_confidence: float
    delay: I64  # how many rows were learnt while the last late label was awaited
    ring: Rows
    pushed: I64
    derived: U8  # of the pushed rows that the slow trees have yet to take, and their number
    pending: I64


class Scratch(NamedTuple):
    """Buffers for the kernel's intermediate results."""

    trees: TreeScratch
    tree_predictions: F32  # [booster, row, class]; the last booster is the slow one
    query: NeighbourScratch
    linear: tuple[LinearScratch, LinearScratch]
    stacking: StackerScratch
    last_row: F64  # the last single row's inputs, and whether its base predictions are still valid

    @classmethod
    def of(cls, features: int, classes: int, for_single_rows: bool) -> Scratch:
        return cls(
            TreeScratch.of(features + MAX_DERIVED),
            np.empty((len(BASE_MODELS["trees"]) + 1, _ROWS_AHEAD, padded(classes)), np.float32),
            NeighbourScratch.of(features),
            (LinearScratch.of(features, classes), LinearScratch.of(features, classes)),
            StackerScratch.of(classes),
            np.zeros(for_single_rows * (features + MAX_DERIVED + sparse_linear.RATES * classes + 1)),
        )


@lru_cache(maxsize=32)
def shared_scratch(features: int, classes: int, thread: int) -> Typed:
    """Buffers that one thread's models share. With many keys, making them anew would cost as much as the rows."""
    return Typed.of(Scratch.of(features, classes, for_single_rows=False))


@kernel
def run_ensemble(
    model: KernelState, scratch: Scratch, prepared: PreparedRows, start: int, stop: int, answers: Answers
) -> int:
    """Predict and learn rows up to the next trigger."""
    counters, rows, stacking = model.counters[0], prepared.rows, scratch.stacking
    for row in range(max(start, 0), stop):
        label, ahead = rows.labels[row], (row - start) % _ROWS_AHEAD
        action, index = action_of(answers.actions, row, label != NO_CLASS), memo_index(answers.actions, row)
        is_answered = action & ARRIVE != 0 or action == 0
        if not (len(scratch.last_row) and _repeats_last_row(scratch.last_row, prepared)):
            if ahead == 0:  # trees do not learn between refits, so they can answer many rows at a time
                _predict_with_trees(model, scratch, prepared, row, min(row + _ROWS_AHEAD, stop))
            if is_answered or label != NO_CLASS:
                _predict_with_dense_models(model, scratch, rows, row, ahead, is_answered)
            if is_answered:
                _predict_with_long_memory(model, scratch, prepared, row)
                stacker.predict(model.stacker, stacking)
        note = NO_NOTE
        if is_answered:
            stacker.combine(model.stacker, stacking)
            note = calibration.calibrate(model.calibration, stacking.probabilities)
            answer(answers, row, stacking.probabilities)
            if answers.confidence[row] < model.min_confidence:
                answers.predictions[row], answers.confidence[row] = NO_CLASS, 0.0
            if index != NO_MEMO and not action & TRAIN:
                memo.write(answers.actions.memos[index], counters["n"], stacking, prepared.derived[row])
        else:
            answer(answers, row, stacking.probabilities[:0])
        note = published_note(answers.actions, row, note)
        paused = pauses(answers, row)

        if label != NO_CLASS:
            calibration.learn(model.calibration, note, label)
            # A row that was answered earlier is learnt with its memo, and one that has lost it with an empty one.
            is_late = not is_answered and index != NO_MEMO
            own = answers.actions.memos[index] if is_late else prepared.derived[row, :0]
            alarm = _learn(model, scratch, prepared, row, ahead, is_answered, own)
            if alarm or counters["n"] == counters["next_trigger"]:
                counters["next_trigger"] = counters["n"]
                return row + 1
        if paused:
            return row + 1
    return NO_TRIGGER


@inlined
def _repeats_last_row(last_row: Array, prepared: PreparedRows) -> bool:
    """Whether the last single row had the same inputs and no label, as when `learn_one` follows `predict_one`."""
    rows, same, place = prepared.rows, last_row[-1] != 0, 0
    for value in rows.numbers[0]:
        same, place = same & _exchange(last_row, place, np.inf if np.isnan(value) else value), place + 1
    for code in rows.codes[0]:
        same, place = same & _exchange(last_row, place, code), place + 1
    for byte in prepared.derived[0]:
        same, place = same & _exchange(last_row, place, byte), place + 1
    for probability in prepared.sparse_predictions.flat:
        same, place = same & _exchange(last_row, place, float(probability)), place + 1
    last_row[-1] = rows.labels[0] == NO_CLASS
    return same


@inlined
def _exchange(values: Array, place: int, value: float) -> bool:
    """Store a value, and return whether it was there already."""
    same = values[place] == value
    values[place] = value
    return same


@inlined
def _predict_with_trees(model: KernelState, scratch: Scratch, prepared: PreparedRows, start: int, stop: int) -> None:
    for lane, trees in enumerate(model.boosters):
        if len(trees.classes):
            out = scratch.tree_predictions[lane]
            booster.predict(trees, prepared.rows, prepared.derived, start, stop, scratch.trees, out)


@inlined
def _predict_with_dense_models(
    model: KernelState, scratch: Scratch, rows: Rows, row: int, ahead: int, is_answered: bool
) -> None:
    predictions = scratch.stacking.base_predictions
    known = model.boosters[TREES].classes, model.boosters[PREVIOUS].classes, model.boosters[RECALLED].classes
    for label in range(len(predictions)):
        store(predictions, label * WIDTH, 0.0)
    for lane, classes in enumerate(known):
        for position in range(len(classes)):
            predictions[np.uint64(classes[position]), lane] = scratch.tree_predictions[lane, ahead, position]
        for label in range(0 if len(classes) else len(predictions)):  # the latest also vote for those that are absent
            predictions[label, lane] = predictions[label, TREES]
    neighbours.locate(rows, row, model.scale, scratch.query.point)
    for speed in range(2):
        linear.predict(model.linears[speed], rows, row, scratch.query.point, scratch.linear[speed])
        for label in range(len(predictions)):
            predictions[label, SLOW_LINEAR + speed] = scratch.linear[speed].probabilities[label]
    if model.neighbours.added[0] and (is_answered or _relies_on_neighbours(model.stacker)):
        neighbours.vote(model.neighbours, scratch.query, predictions, NEIGHBOURS)


@inlined
def _relies_on_neighbours(weights: Stacker) -> bool:
    """If not, a late label is not worth a second search, which would only correct their metric."""
    total = 0.0
    for lane in range(NEIGHBOURS, NEIGHBOURS + neighbours.BASE_MODELS):
        total += weights.weights[stacker.SLOW, lane]
    return total > _NEGLIGIBLE_WEIGHT


@inlined
def _predict_with_long_memory(model: KernelState, scratch: Scratch, prepared: PreparedRows, row: int) -> None:
    """Add the slow trees and the sparse linear model. One that is absent leaves zeros, which favour no class."""
    predictions, trees, out = scratch.stacking.base_predictions, model.slow_trees, scratch.tree_predictions[-1]
    if len(trees.classes):
        booster.predict(trees, prepared.rows, prepared.derived, row, row + 1, scratch.trees, out)
        for position in range(len(trees.classes)):
            predictions[np.uint64(trees.classes[position]), SLOW_TREES] = out[0, position]
    for label in range(prepared.sparse_predictions.shape[1]):
        for rate in range(sparse_linear.RATES):
            predictions[label, SPARSE_LINEAR + rate] = prepared.sparse_predictions[row, label, rate]


@inlined
def _learn(
    model: KernelState, scratch: Scratch, prepared: PreparedRows, row: int, ahead: int, is_prompt: bool, own: U8
) -> bool:
    """Learn a row whose memo is `own`. Returns whether a change-point test needs a trigger."""
    counters, stacking, label = model.counters[0], scratch.stacking, prepared.rows.labels[row]
    classes, fresh = model.boosters[TREES].classes, scratch.tree_predictions[TREES, ahead]
    is_right = len(classes) > 0 and classes[_likeliest(fresh, len(classes))] == label

    has_searched = is_prompt or _relies_on_neighbours(model.stacker)

    # The stacker and the change point judge what was said when the row arrived.
    entries, entry, was_right, delay = len(stacking.base_predictions) * is_prompt, int(np.int64(label)), is_right, 0
    derived, published = prepared.derived[row], stacking.by_speed
    if len(own) and memo.rows_since(own, counters["n"]) >= 0:
        entries, entry = memo.read_predictions(own, label, stacking)
        was_right = entries > 0 and _likeliest(stacking.logarithms[:, TREES], entries) == entry
        derived, delay = own[memo.first_derived(own) :], memo.rows_since(own, counters["n"])
        model.delay[0], published = delay, stacking.published
        stacker.weigh(model.stacker, stacking, entries)

    # Parts with a short memory would forget the other classes in a run of one, and the stacker would trust them.
    in_run = class_shares.extends_implausible_run(model.shares, label)
    if not in_run:
        if entries > 1:
            stacker.learn(model.stacker, stacking, entries, entry, published, delay)
        for speed in range(2):
            linear.learn(model.linears[speed], scratch.linear[speed], label, _LINEAR_RATES[speed])
        if has_searched:
            neighbours.correct_weights(model.neighbours, scratch.query, label)
        neighbours.add(model.neighbours, scratch.query.point, label)
    if not (in_run and is_right):
        push(model.ring, model.pushed, prepared.rows, row)
        if model.pending[0] < len(model.derived):
            for index in range(min(len(derived), model.derived.shape[1])):
                model.derived[model.pending[0], index] = derived[index]
            model.pending[0] += 1
    counters["n"] += 1
    counters["hits"] += is_right
    if not len(classes):
        return False

    stop, span = False, _LATE_SPAN if delay >= _LATE_SPAN else _PROMPT_SPAN
    if counters["n"] - delay > model.alarm:  # what the trees said before their restart is no news
        class_shares.count_error(model.shares, label, not was_right)
        stop = observe_error(model.all_errors, not was_right, counters["n"], model.evidence, span)
    for position in range(len(classes)):
        if classes[position] == label and model.priors[position] * len(classes) < _RARE:
            # A rare class may never be the likeliest. It is missed when it seems no likelier than on any row.
            missed = fresh[position] <= model.priors[position]
            stop |= observe_error(model.rare_errors, missed, counters["n"], model.evidence - _RARE_DISCOUNT)
    return stop


@inlined
def _likeliest(scores: Array, count: int) -> int:
    top = np.uint64(0)
    for position in range(np.uint64(count)):
        top = position if scores[position] > scores[top] else top
    return np.int64(top)  # type: ignore
