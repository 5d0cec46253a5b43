"""An operator's changes to a partition: imports, resets and erasures. They wait for a replay to end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ...models.core.learner import Event
from .cache import ModelEntry
from .erasure import Entity, find_entity_rows, hash_entity
from .join import LabelJoin
from .keys import Key
from .learning import Models


@dataclass
class Edits:
    """The edits that are due."""

    imports: dict[Key, ModelEntry] = field(default_factory=dict)
    resets: dict[Key, None] = field(default_factory=dict)  # an ordered set
    erasures: list[Entity] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.imports) + len(self.resets) + len(self.erasures)

    def add(self, models: Mapping[Key, ModelEntry | None], entities: Sequence[Entity] = ()) -> None:
        """None in place of a model resets its key."""
        for key, entry in models.items():
            if entry:
                self.imports[key] = entry
            else:
                self.imports.pop(key, None)
                self.resets[key] = None
        self.erasures += entities

    def describe(self) -> str:
        """The kinds of edit and their counts, for a log. It quotes no erased value."""
        parts = [f"import of {len(self.imports):,} models"] if self.imports else []
        if self.resets:
            parts.append(f"reset of {len(self.resets):,} keys")
        parts += [f"erasure of a value of {feature!r}" for feature, _ in self.erasures]
        return ", ".join(parts)

    def apply(self, models: Models, join: LabelJoin) -> list[tuple[Key, Event]]:
        """Returns the events that announce them."""
        events: list[tuple[Key, Event]] = []
        if self.resets:
            join.remove(lambda rows: rows.of_keys(self.resets), self.resets)
        for key in self.resets:
            models.replace(key, None)
            events.append((key, {"type": "reset", "n": 0, "message": "The model and its held rows were wiped"}))
        join.forget_memos(self.imports)
        for key, entry in self.imports.items():
            models.replace(key, entry)
            learnt = models.labels_learnt(key)
            events.append((key, {"type": "import", "n": learnt, "message": "A saved model was imported"}))
        for feature, value in self.erasures:
            entities = hash_entity(feature, value)
            models.erased = np.unique(np.concatenate([models.erased, entities]), axis=0)
            profiles = sum(models.erase_profiles(entry, entities) for entry in models.values())
            rows = join.remove(partial(find_entity_rows, entities))
            message = f"One value of {feature!r} was erased from {profiles:,} models and with {rows:,} held rows"
            events.append((None, {"type": "erasure", "n": 0, "feature": feature, "message": message}))
        return events
