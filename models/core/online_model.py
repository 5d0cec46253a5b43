"""The loop that every learner runs: encode rows, run its kernel, and handle the triggers that the kernel raises.

A trigger is a point at which the kernel returns to Python for rare work, such as an alarm, a refit or a full array.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from ..errors import InvalidInputError
from .actions import NO_ACTIONS, NOTE_BYTES, RowActions, StepActions
from .arrays import F64, I64, Array
from .batch import CATEGORICAL, IS_TEXT, Batch, Cells, Label, marked_token_of, token_of
from .encoder import Encoder
from .limits import DEFAULT_MAX_BYTES, MAX_FEATURES
from .reasons import VARIANTS, Cause, Explaining, column_effects, mean_effects
from .rows import NO_CLASS, Answers, Layout, Rows
from .text import Text
from .type_clashes import clash_warnings

Event = dict[str, Any]
NO_TRIGGER = 0
_ALL = 2**62
_ROWS_PER_STEP = 2048  # few enough to stay in the processor's cache between encoding and learning


def state(**options: Any) -> Any:
    """Declare a learner's field that is learnt, not given."""
    return field(init=False, repr=False, **options)


def require(condition: bool, parameter: str, expected: str) -> None:
    if not condition:
        raise InvalidInputError(f"{parameter} must be {expected}")


class Step(NamedTuple):
    """The answers, labels and events of some consecutive rows."""

    answers: Answers
    labels: Array  # class indices, or NO_CLASS
    events: list[tuple[int, Event]]  # each with the position of the row that raised it
    featureless: int = 0  # how many rows got an abstention for having none of the model's features


@dataclass(eq=False, kw_only=True)
class OnlineModel(ABC):
    """The base of every learner, and the interface that the engine drives. `Learner` adds the Python API."""

    # Whether it learns from unlabelled rows and reported labels, and from every word and category that it meets.
    observes_arrivals: ClassVar[bool] = False

    max_bytes: int = DEFAULT_MAX_BYTES
    encoder: Encoder = state()
    n_learnt: int = state(default=0)

    _one_row = cast(Any, None)  # the arrays of the calls for one row, which a step makes stale

    def __post_init__(self) -> None:
        require(self.max_bytes >= 4 * 2**20, "max_bytes", "at least 4194304")
        self.encoder = Encoder(self.max_bytes)

    # What a subclass provides. Of `_run` and `_bind` it needs one.

    def _run(self, rows: Any, start: int, stop: int, answers: Answers) -> int:
        """Predict and learn rows up to the next trigger; return the position after the last."""
        return self._bind(rows, start, stop, answers)() or stop

    def _bind(self, rows: Any, start: int, stop: int, answers: Answers) -> partial[int]:
        """`_run` as a kernel with all its arguments, which makes single rows several times as fast.

        The kernel returns NO_TRIGGER if it reaches `stop` without one. Until the next trigger the same call is made
        again on new rows, so an argument may not be a number that changes from row to row.
        """
        return partial(self._run, rows, start, stop, answers)

    def _prepare(self, batch: Batch, order: Array, rows: Rows, actions: StepActions, explaining: bool) -> Any:
        """What `_run` gets as its `rows`. A learner that needs more than the encoded rows reads the batch here."""
        return rows

    def _bind_prepare(self, cells: Cells, rows: Rows) -> tuple[Any, Callable[[], bool]]:
        """`_prepare` for single rows: its result's buffers, and a call that fills them or returns false."""
        return rows, lambda: True

    @classmethod  # noqa: B027
    def compile_refits(cls) -> None:
        """Compile any large kernels of `_on_trigger`. Another process may be compiling that of `_run` meanwhile."""

    @property
    def _memo_bytes(self) -> int:
        return NOTE_BYTES

    @abstractmethod
    def _on_trigger(self) -> list[Event]:
        """Do the work that has fallen due, and return its events. It is also called when none is due."""

    @abstractmethod
    def _resize(self, layout: Layout) -> None:
        """Make room for new features, categories or classes."""

    @abstractmethod
    def _fits(self, layout: Layout) -> bool:
        """Whether the parts of a loaded model fit its parameters, each other and the encoder's layout."""

    def is_valid(self) -> bool:
        type(self)(**{field.name: getattr(self, field.name) for field in fields(self) if field.init})  # checks them
        return self.n_learnt >= 0 and self._fits(self.encoder.layout)

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The size of the model's arrays, which never passes `max_bytes`."""

    @property
    def concept(self) -> int:
        """The id of the concept that the learner last recognised."""
        return 0

    @property
    def remembered(self) -> dict[str, int | list[int]]:
        """What the learner's memory holds: counts by kind, and the ids of past `concepts`."""
        return {}

    def forget_entity(self, feature: str, value: str | bool | float) -> bool:
        """Erase the profile of one `value` of `feature`, such as a customer's. Returns whether there was one.

        A number stands for the category that it gives in a categorical feature, so 123456 is "123456".
        """
        value = value.item() if isinstance(value, np.generic) else value
        require(isinstance(feature, str), "feature", f"a string, got {feature!r}")
        require(isinstance(value, str | int | float), "value", f"a string, a number or a boolean, got {value!r}")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        category = value if isinstance(value, bool) else Text(value)
        value_token = marked_token_of(category) & ~IS_TEXT
        return self.erase_profiles(np.array([[token_of(feature) | CATEGORICAL, value_token]]))

    def erase_profiles(self, entities: I64) -> bool:
        """`forget_entity` for each row of `entities`, which is a feature's token and a value's token."""
        return False

    # Reasons.

    def _typical_numbers(self) -> F64:
        """[variant, numeric feature]: values that are spread as each feature's are, or else missing ones."""
        return np.full((VARIANTS, self.encoder.layout.numeric), np.nan)

    def _causes(self, inputs: Any, position: int, cells: Cells, source: int, target: int) -> list[Cause]:
        """Why the row at a position of `inputs`, which is the batch's row `source`, is of the target class."""
        names = self.encoder.numeric + self.encoder.categorical
        return [Cause(names[column], effect) for column, effect in column_effects(self, inputs, position, target)]

    def _importance(self) -> F64:
        """The importance of each of the encoder's columns."""
        return mean_effects(self)

    # Batches.

    def step(
        self,
        batch: Batch,
        order: Array,
        max_labels: int = _ALL,
        probabilities: bool = False,
        guesses: bool = False,
        actions: RowActions | None = None,
        explaining: Explaining | None = None,
    ) -> Step:
        """Test, then train on, at least the first of the batch's rows in `order`, which must be valid.

        It stops after `max_labels` labels; with 0 it ignores labels. If the first row would take the model
        past a limit, it raises `InvalidInputError` and changes nothing. An abstention's probabilities are zero,
        unless `guesses` asks for the best guess that `_run` may have left there. Without `actions`, a row with
        no label changes nothing. `explaining` needs `probabilities`.
        """
        if self._one_row:
            self._one_row = None
        asked = actions.of_step(order) if actions else NO_ACTIONS
        rows, size, labelled, featureless = self.encoder.encode(
            batch.cells, order[:_ROWS_PER_STEP], max_labels, asked.actions
        )
        if size == 0:
            return self._resizing_step(batch, order[:1], probabilities, guesses, actions, explaining)
        if not max_labels:  # nothing may change, so only the times count
            asked = NO_ACTIONS._replace(order=asked.order, times=asked.times)
        inputs = self._prepare(batch, order[:size], rows, asked, bool(explaining))
        if actions and max_labels:
            actions.reserve(self._memo_bytes)
            asked = actions.of_step(order)
        answers = Answers.empty(size, self.encoder.layout.classes, probabilities, asked)
        if explaining:
            answers = answers._replace(explaining=explaining.for_kernel())
        events, done = [], 0
        while done < size:
            start, done = done, self._run(inputs, done, size, answers)
            answers.concepts[start:done] = self.concept
            if explaining and (target := explaining.due(answers, done - 1)) != NO_CLASS:
                source = int(order[done - 1])
                explaining.causes[source] = self._causes(inputs, done - 1, batch.cells, source, target)
            for event in self._on_trigger():
                n = self.n_learnt + int(np.count_nonzero(rows.labels[:done] != NO_CLASS))
                events.append((done - 1, event | {"n": n}))
        self.n_learnt += labelled
        if abstentions := np.count_nonzero(featureless):
            answers.predictions[featureless[:size]], answers.confidence[featureless[:size]] = NO_CLASS, 0.0
        if probabilities and not guesses:
            answers.probabilities[answers.predictions == NO_CLASS] = 0.0
        return Step(answers, rows.labels[:size], events, int(abstentions))

    def _resizing_step(
        self,
        batch: Batch,
        row: Array,
        probabilities: bool,
        guesses: bool,
        actions: RowActions | None,
        explaining: Explaining | None,
    ) -> Step:
        # Answer first: not even the shape of the model may give the label away.
        answers = self.step(batch, row, 0, probabilities, guesses, actions, explaining).answers
        layout, (full, left_out) = self.encoder.layout, self.encoder.extend(batch, row[0])
        if self.encoder.layout != layout:
            self._resize(self.encoder.layout)
        learnt = self.step(batch, row, actions=actions)
        warnings = [] if self.observes_arrivals else [*map(_too_many_categories, full)]
        warnings += [_too_many_features(left_out, self.observes_arrivals)] if left_out is not None else []
        warnings += clash_warnings(self.encoder, layout)
        events = [(0, warning | {"n": self.n_learnt}) for warning in warnings]
        return Step(answers, learnt.labels, events + learnt.events)

    def steps(
        self, batch: Batch, probabilities: bool = False, guesses: bool = False, order: Array | None = None
    ) -> Iterator[Step]:
        """Test, then train on, a whole batch or its rows in `order`. If any row is invalid, none is learnt."""
        if batch.invalid:
            row, reason = min(batch.invalid.items())
            raise InvalidInputError(reason if batch.size == 1 else f"row {row}: {reason}")
        order = np.arange(batch.size) if order is None else order
        while len(order):
            step = self.step(batch, order, probabilities=probabilities, guesses=guesses)
            order = order[len(step.labels) :]
            yield step

    def labels_of(self, indices: Array) -> list[Label | None]:
        return np.array([*self.encoder.classes, None], object)[indices].tolist()  # NO_CLASS picks the last


def _too_many_categories(feature: str) -> Event:
    message = f"x.{feature} has more categories than a model keeps, so new ones count as missing. Is it an id?"
    return {"type": "warning", "cause": "too_many_categories", "feature": feature, "message": message}


def _too_many_features(feature: str, has_sparse_model: bool) -> Event:
    fate = "are learnt only by its sparse linear model" if has_sparse_model else "are left out"
    message = f"This model has {MAX_FEATURES:,} features, which is the limit. x.{feature} and other new names {fate}"
    return {"type": "warning", "cause": "too_many_features", "feature": feature, "message": message}
