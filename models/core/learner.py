"""`Learner`, the public base class: the Python API that every learner has, written once."""

import copy
import dataclasses
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ..errors import InvalidInputError, SnapshotError
from . import archive
from .batch import Label, flatten, from_records, plain_label
from .estimator import Estimator
from .one_row import OneRow
from .online_model import NO_TRIGGER, Event, Step, require, state
from .reasons import Explaining, as_reasons
from .rows import NO_CLASS
from .snapshot import pack, unpack
from .tables import Table

__all__ = ["NO_TRIGGER", "Event", "Learner", "Outcome", "Step", "require", "state"]

_LABEL_TYPES = frozenset({str, int, bool})
# The parameters that what has been learnt does not depend on.
_MUTABLE = {
    "min_confidence",
    "grace_period",
    "split_confidence",
    "tie_threshold",
    "fading",
    "reuse_margin",
    "significance",
}


class Outcome(NamedTuple):
    """What `test_then_train` returns: a prediction and a confidence for each row, and the events."""

    predictions: list[Label | None]  # None is an abstention
    confidence: list[float]
    events: list[Event]


@dataclass(eq=False, kw_only=True)
class Learner(Estimator):
    """A classifier that predicts each row and then, if the row has a label, learns from it.

    A subclass is a `@stored` dataclass that provides what `OnlineModel` asks for. Its init fields are its parameters
    and its `state()` fields are what it has learnt. Do not call one learner from two threads at once.
    """

    def test_then_train(self, xs: Any, ys: Any) -> Outcome:
        """Predict each row and then learn it. Rows are dicts, or those of an array or a data frame."""
        table, outcome = Table.of(xs), Outcome([], [], [])
        for step in self._learning_steps(self._checked_batch(table, ys, self._names_for(table))):
            outcome.predictions.extend(self.labels_of(step.answers.predictions))
            outcome.confidence.extend(step.answers.confidence.tolist())
            outcome.events.extend(event for _, event in step.events)
        return outcome

    # River's interface.

    def learn_one(self, x: Any, y: Label) -> None:
        """Learn one row, which is a dict or a list, with its label."""
        if type(y) not in _LABEL_TYPES:
            y = plain_label(y)
            require(isinstance(y, str | int), "y", "a string, an integer or a boolean")
        if self._input_warnings.wants_singles:
            self._input_warnings.see_single(x, y)
        row = self._one_row or self._new_one_row()
        if self._next_parameters or not row.encode(x, y):
            next(self._learning_steps(from_records([x], [y])))
            return
        if row.run() != NO_TRIGGER:
            for event in row.on_trigger():
                self._note(event | {"n": self.n_learnt + 1})
        self.n_learnt += 1

    def predict_one(self, x: Any) -> Label | None:
        """The predicted class, or None for an abstention."""
        row = self._one_row or self._new_one_row()
        if not row.encode(x, None):
            answers = next(self._predicting_steps(from_records([x], [None]))).answers
            row.prediction[0], row.probabilities[:], self._one_row = (
                answers.predictions.item(),
                answers.probabilities[0],
                row,
            )
        else:
            row.run()
        return row.classes[row.prediction[0]]

    def predict_proba_one(self, x: Any) -> dict[Label, float]:
        """Each class's probability; empty for an abstention."""
        self.predict_one(x)
        row = self._one_row
        if row.prediction[0] == NO_CLASS:
            return {}
        found = dict(zip(self.encoder.classes, row.probabilities.tolist(), strict=True))
        if len(found) < len(self.encoder.classes):  # a dict takes True for 1
            return {
                key: float(row.probabilities[[label == key for label in self.encoder.classes]].sum()) for key in found
            }
        return found

    def explain_one(self, x: Any, label: Label | None = None, count: int = 3) -> list[dict[str, Any]]:
        """The strongest reasons for a row's prediction, or for `label`. It changes nothing.

        Each is a dict of `feature`, `value`, its `effect` on the log-odds, and sometimes a `detail` in words.
        """
        require(label is None or label in self.encoder.classes, "label", "one that the model has learnt")
        explaining = Explaining() if label is None else Explaining(self.encoder.classes.index(label), 0.0)
        batch = self._as_learnt(from_records([x], [None]))
        if batch.invalid:
            raise InvalidInputError(batch.invalid[0])
        step = self.step(batch, np.zeros(1, np.int64), probabilities=True, explaining=explaining)
        if label is None and step.answers.predictions.item() == NO_CLASS:
            return []
        return as_reasons(explaining.causes.get(0, []), flatten(x), count)

    def feature_importance(self) -> dict[str, float]:
        """Each feature's share of the model's importance, the greatest first."""
        if not self.n_learnt:
            return {}
        importance, shares = self._importance(), Counter[str]()
        for name, share in zip(
            self.encoder.numeric + self.encoder.categorical, importance / (importance.sum() or 1), strict=True
        ):
            shares[name] += share
        return {name: round(float(share), 4) for name, share in shares.most_common()}

    def _new_one_row(self) -> OneRow:
        self._one_row = OneRow(self)
        return self._one_row

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A learner with the same parameters that has learnt nothing, or with `include_attributes` a full copy."""
        copied = copy.deepcopy(self) if include_attributes else self.__sklearn_clone__()
        return copied.set_params(**new_params) if new_params else copied

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        """Change parameters at once, and keep what has been learnt. Only some can change in this way."""
        if fixed := sorted(new_attrs.keys() - self._mutable_attributes):
            mutable = ", ".join(sorted(self._mutable_attributes)) or "none"
            raise InvalidInputError(
                f"{fixed[0]!r} is not a mutable attribute of {type(self).__name__}; it has {mutable}"
            )
        self.clone(new_attrs)  # checks them
        for name in set(self._derived()) - {"events_"}:
            vars(self).pop(name, None)
        vars(self).update(new_attrs)
        self._on_mutation()

    def _on_mutation(self) -> None:
        """Copy the parameters to any array that holds them."""

    @property
    def _mutable_attributes(self) -> set[str]:
        return _MUTABLE & self.parameter_types().keys()

    _supervised = _multiclass = True

    def _get_params(self) -> dict[str, Any]:
        return self.get_params()

    @property
    def _raw_memory_usage(self) -> int:
        return self.nbytes

    # Copies and files.

    def __getstate__(self) -> dict[str, Any]:
        """The state for pickle, as a snapshot, so that every copy has writable arrays of its own."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        left_out = {*fields, *self._derived()} - {"events_"}
        others = {name: value for name, value in vars(self).items() if name not in left_out}
        return {"blobs": {blob.digest: blob.data for blob in pack(fields)}, "others": others}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = unpack(next(iter(state["blobs"])), state["blobs"].__getitem__)
        if fields.keys() != {field.name for field in dataclasses.fields(self)}:
            raise SnapshotError("it was pickled by another version of Driftwell; `save` it there, and `load` it here")
        vars(self).update(fields, **state["others"])

    def save(self, path: str | Path) -> None:
        """Write the model to a file, which holds no code and which later versions open."""
        archive.write(self, Path(path))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a saved model. A damaged or foreign file raises `SnapshotError`."""
        learner = archive.read(Path(path))
        if not isinstance(learner, cls):
            raise SnapshotError(f"{path} holds a {type(learner).__name__}, not a {cls.__name__}")
        return learner


with suppress(ImportError):  # River's pipelines and metrics take only its own classifiers
    from river.base import Classifier

    Classifier.register(Learner)
