"""scikit-learn's interface. It is written out because importing `BaseEstimator` would take most of a second."""

import dataclasses
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ..errors import InputWarning, InvalidInputError
from . import type_clashes
from .arrays import Array
from .batch import Batch, Label, plain_label
from .input_warnings import InputWarnings
from .online_model import Event, OnlineModel, Step, state
from .tables import Table, positional_names

KEPT_EVENTS = 1_000


@dataclass(eq=False, kw_only=True)
class Estimator(OnlineModel):
    """A learner as a scikit-learn classifier."""

    table_columns: list[str] | None = state(default=None)  # of the arrays and frames that it was fitted on
    declared_classes: list[Label] | None = state(default=None)

    _next_parameters = None  # those that were set after it had learnt, which wait for `fit`

    # Parameters.

    @classmethod
    def parameter_types(cls) -> dict[str, Any]:
        return {field.name: field.type for field in dataclasses.fields(cls) if field.init}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.parameter_types()} | (self._next_parameters or {})

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters. If the model has learnt, it keeps predicting, and they take effect at the next `fit`."""
        current = self.get_params()
        if unknown := sorted(parameters.keys() - current.keys()):
            names = ", ".join(sorted(current))
            raise InvalidInputError(f"{type(self).__name__} has no parameter {unknown[0]!r}; it has {names}")
        try:
            fresh = type(self)(**current | parameters)
        except (TypeError, AttributeError) as error:
            raise InvalidInputError(f"a parameter has the wrong type: {error}") from error
        if not self.n_learnt:
            self._replace_state(fresh)
        else:
            changed = {name: value for name, value in fresh.get_params().items() if value != getattr(self, name)}
            self._next_parameters = changed
        return self

    def _replace_state(self, other: Self) -> None:
        """Take over another learner's state. Attributes that others have set stay, as a pipeline's do while it fits."""
        for name in "_next_parameters", *self._derived(), *(field.name for field in dataclasses.fields(self)):
            vars(self).pop(name, None)
        vars(self).update(vars(other))

    def _derived(self) -> list[str]:
        """The names of the attributes that are made on demand, and may point into the state's arrays."""
        return ["_one_row", *(name for name in vars(self) if type(getattr(type(self), name, None)) is cached_property)]

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self.get_params())

    def __sklearn_is_fitted__(self) -> bool:
        return self.n_learnt > 0

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(allow_nan=True, string=True, dict=True)
        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags(), input_tags=inputs)

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request: Any = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=None)
        return request

    # What it has learnt.

    @property
    def classes_(self) -> Array:
        """The labels in sorted order, which is the order of `predict_proba`'s columns."""
        learnt = self.encoder.classes  # a declared 1 is the same as a learnt True
        labels = sorted(
            map(_sort_key, [*learnt, *(label for label in self.declared_classes or [] if label not in learnt)])
        )
        mixed = len({kind for kind, _ in labels}) > 1
        return np.array([label for _, label in labels], object if mixed else None)

    @property
    def n_features_in_(self) -> int:
        if self.table_columns is None:
            raise AttributeError("n_features_in_ is set by fitting on an array or a data frame")
        return len(self.table_columns)

    @property
    def feature_names_in_(self) -> Array:
        if self.table_columns in (None, positional_names(self.n_features_in_)):
            raise AttributeError("feature_names_in_ is set by fitting on a data frame")
        return np.array(self.table_columns, object)

    @cached_property
    def events_(self) -> deque[Event]:
        """The latest events of the calls that learn, the oldest first. The caller may remove them."""
        return deque(maxlen=KEPT_EVENTS)

    # Learning.

    def fit(self, X: Any, y: Any) -> Self:
        """Forget everything, and learn the rows as one distribution: once each, in a fixed random order."""
        fresh = self.__sklearn_clone__()._learn(X, y, shuffle=True)
        if not fresh.n_learnt:
            raise InvalidInputError("fit needs at least one row with a label")
        self._replace_state(fresh)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn the rows in order. Classes may appear at any time; those in `classes` are in `classes_` from now on."""
        declared = [] if classes is None else [*map(plain_label, classes)]
        self._learn(X, y, shuffle=False)
        if declared:
            known = dict.fromkeys(map(_sort_key, [*(self.declared_classes or []), *declared]))
            self.declared_classes = [label for _, label in known if label is not None]
        return self

    def _learn(self, X: Any, y: Any, shuffle: bool) -> Self:
        if y is None:
            raise InvalidInputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        table = Table.of(X)
        if table.width == 0:
            raise InvalidInputError(f"0 feature(s) (shape=({len(table.rows)}, 0)) while a minimum of 1 is required.")
        names = self._names_for(table)
        order = np.random.RandomState(0).permutation(len(table.rows)) if shuffle else None
        for _ in self._learning_steps(self._checked_batch(table, y, names), order):
            pass
        if names:
            self.table_columns = [*dict.fromkeys([*(self.table_columns or []), *names])]
        return self

    @cached_property
    def _input_warnings(self) -> InputWarnings:
        return InputWarnings()

    def _checked_batch(self, table: Table, ys: Any, names: list[str]) -> Batch:
        self._input_warnings.see_batch(batch := table.batch(ys, names), partial(table.features_of, names=names))
        return batch

    def _learning_steps(self, batch: Batch, order: Array | None = None) -> Iterator[Step]:
        if self._next_parameters:
            raise InvalidInputError(
                f"{', '.join(self._next_parameters)} changed after learning; call fit to start anew"
            )
        batch = type_clashes.with_learnt_labels(batch, self.encoder.classes)
        for converted, part in self._converted_parts(batch, np.arange(batch.size) if order is None else order):
            for step in self.steps(converted, order=part):
                for _, event in step.events:
                    self._note(event)
                yield step

    def _converted_parts(self, batch: Batch, order: Array) -> Iterator[tuple[Batch, Array]]:
        """`order` in parts. A row with a value of a doubtful type begins one, so that the model at that row decides."""
        doubtful = type_clashes.doubtful_cells(batch, self.encoder)
        if doubtful is None:
            yield batch, order
            return
        batch, starts = type_clashes.with_own_cells(batch), batch.cells.starts
        doubtful &= type_clashes.may_convert(batch.cells)
        has_doubt = np.diff(np.append(0, doubtful.cumsum())[starts]) > 0
        for part in np.split(order, np.flatnonzero(has_doubt[order[1:]]) + 1):
            first, last = starts[part[0] : part[0] + 2]
            type_clashes.convert(batch, first + np.flatnonzero(doubtful[first:last]), self.encoder)
            yield batch, part

    def _note(self, event: Event) -> None:
        self.events_.append(event)
        if event["type"] == "warning":
            warnings.warn(event["message"], InputWarning, stacklevel=2)

    def _predicting_steps(self, batch: Batch) -> Iterator[Step]:
        return self.steps(self._as_learnt(batch), probabilities=True, guesses=True)

    def _as_learnt(self, batch: Batch) -> Batch:
        if (doubtful := type_clashes.doubtful_cells(batch, self.encoder)) is not None:
            batch = type_clashes.with_own_cells(batch)
            for name in type_clashes.convert(batch, np.flatnonzero(doubtful), self.encoder):
                kinds = ("numbers", "text") if name in self.encoder.numeric else ("categories", "another number")
                message = "x.{} was learnt as {}, so {} there counts as missing".format(name, *kinds)
                warnings.warn(message, InputWarning, stacklevel=4)
        return batch

    def _names_for(self, table: Table) -> list[str]:
        """The feature names for a table's columns: its own if both it and the model have names, and otherwise by
        position.
        """
        known, own = self.table_columns, table.own_names
        if (
            known is None
            or table.width is None
            or (own != positional_names(len(own)) and known != positional_names(len(known)))
        ):
            return own
        if table.names and set(own) <= set(known):  # a frame whose names are numbers
            return own
        if len(own) != len(known):
            expecting = f"{type(self).__name__} is expecting {len(known)} features as input"
            raise InvalidInputError(f"X has {len(own)} features, but {expecting}")
        return known

    # Predicting. These calls cannot abstain.

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability for each row, in the order of `classes_`."""
        if not self.n_learnt:
            from .unfitted import NothingLearntError

            raise NothingLearntError("nothing has been learnt yet")
        table, classes = Table.of(X), self.encoder.classes
        names, known = self._names_for(table), [*self.encoder.numeric, *self.encoder.categorical]
        roots = {name.partition(".")[0] for name in known}  # a nested column has become dotted names
        if names and known and {*known, *roots}.isdisjoint(names):
            raise InvalidInputError(f"X has none of the features that were learnt, such as {known[0]!r}")
        steps = list(self._predicting_steps(table.batch(None, names)))
        if featureless := sum(step.featureless for step in steps):
            message = f"{featureless:,} of the rows have none of the features that were learnt, such as {known[0]!r}"
            warnings.warn(message, InputWarning, stacklevel=2)
        learnt = np.concatenate([np.empty((0, len(classes))), *(step.answers.probabilities for step in steps)])
        learnt[~learnt.any(axis=1)] = 1 / len(classes)
        columns = {_sort_key(label): column for column, label in enumerate(self.classes_.tolist())}
        probabilities = np.zeros((len(learnt), len(columns)))
        probabilities[:, [columns[_sort_key(label)] for label in classes]] = learnt
        return probabilities

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row. It never abstains."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`."""
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(y, self.predict(X), sample_weight=sample_weight))


def _sort_key(label: Any) -> tuple[str, Any]:
    """A key that keeps the labels 1 and True apart, and lets labels of different types be sorted together."""
    return "str" if isinstance(label, str) else type(label).__name__, label
