"""How the records of some keys are read, learnt and answered."""

from functools import cached_property
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr, field_validator, model_validator

from ...models.core.batch import INTEGER_LABELS, Label
from ...models.core.limits import MAX_TEXT_LENGTH

RECORD_KEY = "@key"  # in place of a field's name
LOCATIONS = ("features", "label", "id", "label_only", "label_value", "missing_labels")
LEARNER_CHOICES = ("learner", "parameters", "start_from")


class Route(BaseModel):
    """The settings for the keys that match a pattern such as `sensor-*`. Fields are named by dotted paths."""

    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    keys: str = "*"
    model_per: Literal["key", "partition"] = "key"

    learner: str | None = None  # the policy's own
    parameters: dict[str, Any] = {}
    start_from: str | None = None  # a saved model

    features: str | list[str] = Field(default="x", min_length=1)  # an object, "." for the record, or several fields
    label: str = Field(default="y", min_length=1)
    id: str | list[str] = Field(default="id", min_length=1)  # the first that a record has
    ignore: list[str] = []
    types: dict[str, Literal["number", "category", "text"]] = Field(default={}, alias="schema")

    label_only: bool | None = None  # see `labels_come_alone`
    label_value: Label | None = None  # what any value of the label's field stands for
    label_on_expiry: Label | None = None
    missing_labels: list[StrictBool | StrictInt | StrictStr] | None = None  # values of the label that mean none

    positive: Label | None = None
    threshold: float | None = Field(default=None, ge=0, le=1)
    alert_rate: float | None = Field(default=None, gt=0, lt=1)  # the share of rows to flag as `positive`
    explain: int = Field(default=0, ge=0, le=20)  # reasons for a prediction of `positive`, or for any without one

    @field_validator("label_value", "label_on_expiry", "positive", mode="plain")
    @classmethod
    def _check_label(cls, label: Any) -> Label | None:
        if not isinstance(label, Label | None) or len(str(label)) > MAX_TEXT_LENGTH:
            raise ValueError(f"expected an integer, a boolean or a string of up to {MAX_TEXT_LENGTH:,} characters")
        if type(label) is int and label not in INTEGER_LABELS:
            raise ValueError("an integer label must fit in 64 bits")
        return label

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.threshold is not None and self.positive is None:
            raise ValueError("a threshold needs a positive label")
        if self.alert_rate is not None and self.positive is None:
            raise ValueError("an alert_rate needs a positive label")
        if "$" in self.types:  # a checkpoint gives this name a meaning of its own
            raise ValueError('a schema cannot have the name "$"')
        if self.start_from and (self.learner or self.parameters):
            raise ValueError("start_from brings its own learner and parameters, so the route cannot set them")
        return self

    @property
    def ids(self) -> list[str]:
        return [self.id] if isinstance(self.id, str) else self.id

    @property
    def labels_come_alone(self) -> bool:
        """Whether a record with a label is only a label, even if some of its fields are named as features are."""
        if self.label_only is not None:
            return self.label_only
        loose_features = self.features == "." or isinstance(self.features, list)
        return self.label_value is not None or (self.label_on_expiry is not None and loose_features)

    @cached_property
    def reads_plainly(self) -> bool:
        """Whether its records are `{"id", "x", "y"}`, to be taken as they are."""
        return not (self.ignore or self.types or self.sets(*LOCATIONS))

    def is_missing_label(self, value: Any) -> bool:
        """Whether `value` is in `missing_labels`. A boolean does not equal a number."""
        return any(
            value == label and (type(value) is bool) == (type(label) is bool) for label in self.missing_labels or ()
        )

    def sets(self, *names: str) -> bool:
        """Whether any of these settings differs from its default."""
        return any(getattr(self, name) != Route.model_fields[name].default for name in names)

    def without(self, *names: str) -> Route:
        """A copy with these settings at their defaults."""
        return Route(**self.model_dump(exclude=set(names)))


NO_ROUTE = Route()
