"""The spheres in memory, and the room that they take."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from ..core.arrays import F64, I32, I64, U16, U64, Array, within
from ..core.jit import inlined
from ..core.limits import MAX_FEATURES
from ..core.rows import Layout, Rows
from ..core.snapshot import stored

NO_VOLUME = -(2**62)  # in place of the logarithm of zero
_INITIAL_CAPACITY = 16


@stored("Spheres")
class Spheres(NamedTuple):
    """The spheres as arrays. The first `used` slots are in use. Centres are unscaled, so they outlive a rescaling."""

    numbers: Annotated[F64, "numeric slot"]  # by feature, so that the distances to all slots are vectorised
    codes: Annotated[U16, "categorical slot"]
    labels: Annotated[I32, "slot"]
    radii: Annotated[F64, "slot"]
    births: Annotated[I64, "slot"]  # how many rows had been learnt before each
    exposed: Annotated[U64, "slot word"]  # a bit for each sample point that is known to lie in no other sphere
    log_volumes: Annotated[I64, "slot"]  # of those points, in fixed point: a lower bound on the volume not overlapped
    used: Annotated[I64, "1"]

    @classmethod
    def around(cls, centres: Rows, words: int) -> Spheres:
        """Slots that hold these centres, none of them in use yet."""
        capacity = len(centres.labels)
        return cls(
            centres.numbers.T.copy(),
            centres.codes.T.copy(),
            centres.labels,
            radii=np.zeros(capacity),
            births=np.zeros(capacity, np.int64),
            exposed=np.zeros((capacity, words), np.uint64),
            log_volumes=np.full(capacity, NO_VOLUME),
            used=np.zeros(1, np.int64),
        )


@inlined
def set_radius(spheres: Spheres, slot: int, radius: float) -> None:
    """Change a sphere's radius. Its sample points move with it, so nothing is known of them any more."""
    spheres.radii[slot], spheres.log_volumes[slot] = radius, NO_VOLUME
    for word in range(spheres.exposed.shape[1]):
        spheres.exposed[slot, word] = 0


@inlined
def _place_centre(spheres: Spheres, slot: int, numbers: Array, codes: Array) -> None:
    for feature in range(len(numbers)):
        spheres.numbers[feature, slot] = numbers[feature]
    for feature in range(len(codes)):
        spheres.codes[feature, slot] = codes[feature]


@inlined
def append(spheres: Spheres, rows: Rows, row: int, radius: float, birth: int) -> int:
    slot = spheres.used[0]
    _place_centre(spheres, slot, rows.numbers[row], rows.codes[row])
    spheres.labels[slot], spheres.births[slot] = rows.labels[row], birth
    set_radius(spheres, slot, radius)
    spheres.used[0] += 1
    return slot


@inlined
def remove(spheres: Spheres, slot: int, squares: Array) -> None:
    """Remove a sphere. The last one takes its slot, and its entry in `squares` moves with it."""
    last = spheres.used[0] - 1
    _place_centre(spheres, slot, spheres.numbers[:, last], spheres.codes[:, last])
    for word in range(spheres.exposed.shape[1]):
        spheres.exposed[slot, word] = spheres.exposed[last, word]
    spheres.labels[slot], spheres.births[slot] = spheres.labels[last], spheres.births[last]
    spheres.radii[slot], spheres.log_volumes[slot] = spheres.radii[last], spheres.log_volumes[last]
    squares[slot] = squares[last]
    spheres.used[0] = last


@stored("SphereStore")
@dataclass(eq=False)
class SphereStore:
    """The storage for at most `size` spheres, fewer if they would pass `max_bytes`. It starts small."""

    TABLE: ClassVar = "memory"

    size: int
    max_bytes: int
    words: int  # of sample points for each sphere
    layout: Layout = field(default_factory=lambda: Layout(0, (), 0))
    spheres: Spheres = field(init=False)

    def __post_init__(self) -> None:
        self.clear(0)

    def __len__(self) -> int:
        return self.spheres.used.item()

    @property
    def capacity(self) -> int:
        return len(self.spheres.labels)

    @property
    def limit(self) -> int:
        numeric, categorical = self.layout.columns
        return min(self.size, self.max_bytes // (8 * numeric + 2 * categorical + 8 * self.words + 28))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.spheres)

    def oldest_first(self) -> Array:
        return np.argsort(self.spheres.births[: len(self)])

    def centres(self, slots: Array) -> Rows:
        spheres = self.spheres
        return Rows(spheres.numbers.T[slots].copy(), spheres.codes.T[slots].copy(), spheres.labels[slots])

    def clear(self, expected: int) -> None:
        """Drop every sphere, and make room for `expected` new ones and one more."""
        self._hold(Rows.empty(0, self.layout), expected)

    def grow(self) -> None:
        if len(self) == self.capacity < self.limit:
            self._move()

    def resize(self, layout: Layout) -> None:
        narrower, self.layout = self.layout, layout
        if layout.columns != narrower.columns:
            self._move()

    def _move(self) -> None:
        """Move to arrays of the right shape. If wider rows have lowered the limit, the newest stay."""
        old, kept = self.spheres, self.oldest_first()[-self.limit :]
        self._hold(self.centres(kept), len(kept))
        self.spheres.radii[: len(kept)], self.spheres.births[: len(kept)] = old.radii[kept], old.births[kept]
        self.spheres.used[0] = len(kept)

    def _hold(self, centres: Rows, expected: int) -> None:
        capacity = min(max(1 << expected.bit_length(), _INITIAL_CAPACITY), self.limit)
        self.spheres = Spheres.around(centres.resized(capacity, self.layout), self.words)

    def is_valid(self) -> bool:
        spheres, count = self.spheres, self.spheres.used.item()
        return (
            (len(spheres.numbers), len(spheres.codes), spheres.exposed.shape[1]) == (*self.layout.columns, self.words)
            and (0 <= count < self.capacity <= self.limit or count == self.capacity == self.limit)
            and min(self.size, self.max_bytes // (8 * MAX_FEATURES + 8 * self.words + 28)) >= 1
            and within(spheres.labels[:count], 0, self.layout.classes)
            and bool((spheres.radii[:count] > 0).all())
        )
