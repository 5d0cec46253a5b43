"""The record batch that goes through the engine, and its first two stages: decoding and routing.

Both are pure functions of the records and the policy, so any thread can run them while the engine is busy.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...models.core.actions import NO_TIME
from ...models.core.arrays import Array
from .batches import factorize
from .clock import event_times
from .decode import Content, Value, decode
from .keys import MAX_KEY_BYTES, Key
from .policy import Policy


@dataclass(eq=False)
class RecordBatch:
    """Consecutive records of one partition, as columns."""

    policy: Policy  # under which they were decoded and routed
    content: Content
    offsets: Sequence[int]
    keys: Sequence[Key]
    values: Sequence[bytes | None]  # as they came, for rejects to quote. Empty for the columns of a file
    timestamps: Sequence[int]  # in milliseconds; one that is not positive means no time
    decoded: Sequence[Value] | None = None  # the values as JSON, if they came in another format

    def __post_init__(self) -> None:
        self.times = event_times(self.timestamps)
        self._route()

    @classmethod
    def decode(
        cls,
        policy: Policy,
        offsets: Sequence[int],
        keys: Sequence[Key],
        values: Sequence[bytes | None],
        timestamps: Sequence[int],
        decoded: Sequence[Value] | None = None,
    ) -> RecordBatch:
        """Build a batch from raw records. Only a policy with `avro` reads `decoded` in place of `values`."""
        content = decode(decoded if policy.avro and decoded is not None else values, keys, policy)
        return cls(policy, content, offsets, keys, values, timestamps, decoded)

    def _route(self) -> None:
        """Give each record its model, as the index `model_of[row]` into `model_keys`. Reject overlong keys."""
        distinct, key_of = factorize(self.keys)
        self.model_keys, self.model_of = self.policy.model_keys(distinct), key_of
        if self.model_keys is not distinct:
            self.model_keys, model_of_key = factorize(self.model_keys)
            self.model_of = model_of_key[key_of]
        if max(map(len, filter(None, distinct)), default=0) > MAX_KEY_BYTES:
            lengths, invalid = np.array([len(key or b"") for key in distinct]), self.content.batch.invalid
            for row in np.flatnonzero(lengths[key_of] > MAX_KEY_BYTES).tolist():
                invalid.setdefault(row, f"the key has {lengths[key_of[row]]:,} bytes; the limit is {MAX_KEY_BYTES:,}")

    def __len__(self) -> int:
        return len(self.offsets)

    def model_key(self, row: int) -> Key:
        return self.model_keys[self.model_of[row]]

    @cached_property
    def has_features(self) -> Array:
        """Marks the valid records that are more than a label. Each is due a prediction."""
        marks = np.ones(len(self), bool)
        if others := [*self.content.batch.invalid, *self.content.label_only]:
            marks[others] = False
        return marks

    @property
    def valid_times(self) -> Array:
        """`times`, with NO_TIME for the invalid records."""
        if not self.content.batch.invalid:
            return self.times
        times = self.times.copy()
        times[list(self.content.batch.invalid)] = NO_TIME
        return times

    def split(self, offset: int) -> tuple[RecordBatch, RecordBatch]:
        """The records below an offset, and the rest."""
        count = bisect_left(self.offsets, offset)
        return self._decoded_again(self.policy, slice(count)), self._decoded_again(self.policy, slice(count, None))

    def reject_all(self, reason: str) -> RecordBatch:
        """The same records, each invalid for `reason`."""
        content = decode([None] * len(self), self.keys, self.policy)
        content.batch.invalid.update(dict.fromkeys(range(len(self)), reason))
        return RecordBatch(self.policy, content, self.offsets, self.keys, self.values, self.timestamps)

    def under(self, policy: Policy) -> RecordBatch:
        """The same records as another policy reads them, such as the earlier one that a replay runs under."""
        return self if policy.reads_as(self.policy) else self._decoded_again(policy, slice(None))

    def _decoded_again(self, policy: Policy, rows: slice) -> RecordBatch:
        columns = self.offsets[rows], self.keys[rows], self.values[rows], self.timestamps[rows]
        return self.decode(policy, *columns, self.decoded and self.decoded[rows])
