"""The model cache: which models are live objects, and which are only serialized. Outputs never depend on that."""

import math
import threading
from collections import OrderedDict
from dataclasses import dataclass

from ...models import Learner, SnapshotError
from ...models.core.actions import NO_TIME
from ...models.core.snapshot import Blob, pack, unpack
from .key_model import KeyModel

_OVERHEAD_FACTOR, _OVERHEAD_BYTES = 1.25, 12_000  # what Python's objects add to a live model's arrays


@dataclass(eq=False, slots=True)
class ModelEntry:
    """One key's model: live, serialized, or both. Whoever changes the live model must clear `blobs`."""

    model: KeyModel | None = None
    blobs: list[Blob] | None = None
    checked: bool = False  # whether `blobs` are known to be sound
    last_seen: int = NO_TIME  # the latest event time of its rows, while idle keys expire
    has_label: bool | None = None  # whether its key has had a label. None: it has if the model has learnt any
    last_used: int = -1  # the cache's count of uses at that moment
    cached_bytes: int = 0  # what the cache counts for it

    def packed(self) -> list[Blob]:
        """The serialized model."""
        model = self.model  # first, since another thread's eviction sets `blobs` and then clears this
        if self.blobs is None:
            self.checked, self.blobs = True, pack(model)
        return self.blobs

    def live(self) -> KeyModel:
        """The model itself, which then stays in memory."""
        model = self.model = self.model or self._unpacked()
        return model

    def copy_of_learner(self) -> Learner:
        """The learner, for a look that leaves the entry as it is."""
        return self._unpacked().learner

    def _unpacked(self) -> KeyModel:
        blobs = self.packed()
        model = unpack(blobs[0].digest, {blob.digest: blob.data for blob in blobs}.__getitem__, not self.checked)
        if not isinstance(model, KeyModel):
            raise SnapshotError("it is damaged, or not a Driftwell model")
        self.checked = True
        return model


class ModelCache:
    """Keeps the live models of all partitions within a budget. Engines on different threads can share it.

    When keys take turns, evicting the least recently used would always evict the model that is needed next. So a
    model displaces only those that have not been used since its own previous turn, and is otherwise evicted itself.
    """

    def __init__(self, max_bytes: float = math.inf) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._idle: OrderedDict[ModelEntry, None] = OrderedDict()  # the least recently used first
        self._uses = 0
        self._lock = threading.Lock()

    def acquire(self, entry: ModelEntry) -> KeyModel:
        """The live model, which cannot be evicted until `release`."""
        with self._lock:
            self._idle.pop(entry, None)
        return entry.live()

    def release(self, entry: ModelEntry) -> None:
        """Count a model at its new size, and evict models until the budget holds."""
        size = int(entry.live().learner.nbytes * _OVERHEAD_FACTOR) + _OVERHEAD_BYTES
        with self._lock:
            previous_turn, entry.last_used = entry.last_used, self._uses
            self._uses += 1
            self.nbytes += size - entry.cached_bytes
            entry.cached_bytes, self._idle[entry] = size, None
            while self.nbytes > self.max_bytes and entry in self._idle:
                oldest = next(iter(self._idle))
                evicted = oldest if oldest.last_used < previous_turn else entry
                evicted.packed()
                evicted.model = None
                self._remove(evicted)

    def discard(self, entry: ModelEntry) -> None:
        """Stop counting a model that its engine no longer has."""
        with self._lock:
            self._remove(entry)

    def _remove(self, entry: ModelEntry) -> None:
        self._idle.pop(entry, None)
        self.nbytes -= entry.cached_bytes
        entry.cached_bytes = 0
