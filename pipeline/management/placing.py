"""Which partition an imported model goes to."""

from aiokafka.partitioner import murmur2

from ..engine import Key, LabelJoin, ModelEntry, Policy
from ..engine.join import merge_joins
from .files import Bundle


def hashed_partition(key: bytes, partitions: int) -> int:
    """Where Java's clients, `replay` and `forward` send a key."""
    return (murmur2(key) & 0x7FFFFFFF) % partitions


def is_shared(key: Key, policy: Policy) -> bool:
    """Whether each partition has a model of this name."""
    return key is None or any(route.model_per == "partition" and key == route.keys.encode() for route in policy.routes)


class Placement:
    """A bundle, dealt out to an app's partitions."""

    def __init__(self, bundle: Bundle, partitions: int, policy: Policy) -> None:
        self._bundle, self._partitions, self._policy = bundle, partitions, policy
        self.models: list[dict[Key, ModelEntry]] = [{} for _ in range(partitions)]
        self.left_out = 0
        self._rivals: set[Key] = set()  # keys that had a model in several partitions
        for source, part in enumerate(bundle.partitions):
            for key, entry in part.models.items():
                target = self._target(source, key)
                rival = None if target is None else self.models[target].get(key)
                self.left_out += target is None or rival is not None
                self._rivals.update([key] if rival else [])
                if target is not None:  # of a key that was in several partitions, the model that has learnt most
                    self.models[target][key] = max(rival, entry, key=_learnt) if rival else entry
        for key in {key for key in self.models[0] if is_shared(key, policy)}:
            for added in self.models[len(bundle.partitions) :]:
                added[key] = self.models[0][key]

    @property
    def misplaced(self) -> int:
        """How many keys were not where murmur2 puts them, and so cannot be trusted to follow it now."""
        parts = self._bundle.partitions
        if self._stays or self._bundle.topic is None:
            return 0
        keys = [(number, key) for number, part in enumerate(parts) for key in part.models]
        return sum(
            hashed_partition(key, len(parts)) != number
            for number, key in keys
            if key is not None and not is_shared(key, self._policy)
        )

    def start(self, partition: int, topic: str) -> int | None:
        """The offset at which a new app goes on: on the same topic, where the old one stopped."""
        if topic != self._bundle.topic:
            return None
        return self._bundle.partitions[partition].offset if partition < len(self._bundle.partitions) else 0

    def join(self, partition: int) -> LabelJoin | None:
        """What waits for this partition's keys, if anything does."""
        joins = [part.join or LabelJoin() for part in self._bundle.partitions]
        if self._stays:
            join = joins[partition]
        else:
            join = merge_joins(joins, lambda source, key: self._target(source, key) == partition)
            join.forget_memos(self._rivals)
        return join if join.held_rows or join.early_labels else None

    @property
    def _stays(self) -> bool:
        return self._bundle.topic is not None and len(self._bundle.partitions) == self._partitions

    def _target(self, source: int, key: Key) -> int | None:
        if key is None or self._stays or is_shared(key, self._policy):
            return source if source < self._partitions else None
        return hashed_partition(key, self._partitions)


def _learnt(entry: ModelEntry) -> int:
    return entry.copy_of_learner().n_learnt
