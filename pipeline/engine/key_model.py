"""All that the engine keeps for one key."""

from dataclasses import dataclass, field
from typing import Annotated

from ...models import Learner
from ...models.core.arrays import I64
from ...models.core.snapshot import stored
from .decide import AlertQuota
from .metrics import no_counts


@stored("KeyModel")
@dataclass(eq=False)
class KeyModel:
    """One key's learner, with the state that the metrics and the decision stage have for it."""

    learner: Learner
    tally: Annotated[I64, "class 3"] = field(default_factory=no_counts)  # by class, since the last `metrics` event
    quota: AlertQuota | None = None  # where its route has an `alert_rate`
    is_first_label_late: bool = False  # if so, it abstains until it knows a second class
