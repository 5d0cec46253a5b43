"""Entity profiles: for each value of a categorical feature, how often it comes, its labels and its usual numbers.

A row's inputs are read when it arrives, from what is known then. Time is counted in ticks, and a tick is the
stream's mean time between two rows. So no half-life has a unit, and a stream without times simply counts rows.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from ..core.actions import NO_TIME
from ..core.arrays import I64, Array, Records
from ..core.batch import CATEGORICAL, WORD, Cells
from ..core.jit import fill, inlined, kernel, subroutine
from ..core.snapshot import stored, stored_record
from .hashing import combined
from .quantising import quantised

MAX_FEATURES, MAX_NUMBERS = 32, 5
LABEL_SLOTS = 4  # the first three labels that were reported, and all others
MEDIUM = 1  # the index of the middle one of three half-lives
# One feature's inputs. The three half-lives are for the second label; any other label has only the medium one.
FREQUENCY, RECENCY, VELOCITY, LABEL_RATE, LABEL_COUNT, OTHER_LABEL_RATES, DEVIATIONS = 0, 1, 2, 4, 7, 8, 11
INPUTS = DEVIATIONS + MAX_NUMBERS

ENTITY = stored_record(
    "profile_entity",
    seen_at="f8",
    labelled_at="f8",
    count="f4",
    velocity=("f4", 2),  # faded counts of rows, by half-life
    labels=("f4", (3, LABEL_SLOTS)),  # faded counts of labels, by half-life
    means=("f4", MAX_NUMBERS),  # of the numbers' logarithms; NaN until there is one
)
FEATURE = stored_record(
    "profile_feature",
    rows="f8",
    returns="f8",  # the rows whose value had been seen before
    gap="f8",  # the mean ticks between two rows of one value
    spreads=("f4", MAX_NUMBERS),  # the mean absolute deviation of each number from its entity's usual
)
CLOCK = stored_record(
    "profile_clock",
    ticks="f8",
    rows="i8",
    time="i8",  # of the last row that had one, in milliseconds
    intervals="i8",  # how many have been measured
    tick_ms="f8",
    entities="i8",
    labels=("i8", LABEL_SLOTS),  # the slots' tokens
    trained=("f8", LABEL_SLOTS),  # rows of each. Reports would give a biased prior, as one outcome comes sooner
)

_WAYS = 8  # the places that an entity may take: one cache line of keys
_ENTITY_BYTES = ENTITY.itemsize + 8
_TICK_MEMORY = 65_536  # rows
_LONGEST_PAUSE = 4_096.0  # ticks, so that an outage does not fade everything
_GAP_MEMORY, _NUMBER_MEMORY = 16_384.0, 50.0
_VELOCITY_GAPS = 0.25, 8.0  # half-lives, in the feature's mean gaps
_LABEL_GAPS, _LABEL_TICKS = (1.0, 8.0, 512.0), (256.0, 8_192.0, 1e6)  # and their least values
PRIOR_ROWS = 1.0, 2.0, 5.0  # how strongly each label rate is drawn towards the stream's
_UNIQUE_AFTER, _UNIQUE_RETURNS, _UNIQUE_SAMPLE = 4_096, 0.001, 64
_NOWHERE = -1


@stored("Profiles")
class Profiles(NamedTuple):
    """A set-associative table of entities, which grows up to a budget and then evicts."""

    keys: Annotated[I64, "place"]  # 0 is free
    entities: Annotated[Records, ENTITY, "place"]
    tokens: Annotated[I64, "feature"]  # of the categorical features that are profiled
    features: Annotated[Records, FEATURE, "feature"]
    numbers: Annotated[I64, "number"]  # the tokens of the numeric features that are compared with an entity's usual
    passed_over: Annotated[I64, "other"]  # the tokens of those that are not worth it
    clock: Annotated[Records, CLOCK, "1"]

    @classmethod
    def blank(cls) -> Profiles:
        keys, tokens, numbers, passed_over = (np.zeros(0, np.int64) for _ in range(4))
        return cls(keys, np.zeros(0, ENTITY), tokens, np.zeros(0, FEATURE), numbers, passed_over, np.zeros(1, CLOCK))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def with_features(self, features: dict[int, str]) -> Profiles:
        """The same with a row's features taken on, as far as there is room. `features` has their names, by token."""
        if not (len(self.tokens) or any(token & CATEGORICAL for token in features)):
            return self
        names = set(features.values())
        tokens, numbers, passed_over = self.tokens.tolist(), self.numbers.tolist(), self.passed_over.tolist()
        # By name, so that the order of a record's fields means nothing.
        for token in sorted(features.keys() - {*tokens, *numbers, *passed_over}, key=features.__getitem__):
            if token & CATEGORICAL:
                tokens.append(token)
            else:
                (passed_over if _is_calendar(features[token], names) else numbers).append(token)
        statistics = np.zeros(min(len(tokens), MAX_FEATURES), FEATURE)
        statistics[: len(self.features)] = self.features
        wide = self._replace(
            tokens=np.array(tokens[:MAX_FEATURES], np.int64),
            features=statistics,
            numbers=np.array(numbers[:MAX_NUMBERS], np.int64),
            passed_over=np.array(passed_over[:MAX_FEATURES], np.int64),
        )
        return wide if len(self.keys) else wide._with_places(_WAYS * (2 + len(wide.tokens)))

    def grown(self, most: int) -> Profiles:
        """The same with a larger table, if it `is_crowded`."""
        return self._with_places(min(2 * len(self.keys), most)) if is_crowded.py_func(self, most) else self  # type: ignore

    def erase(self, entities: I64) -> bool:
        """Erase the profiles of `entities`, each a feature's token and a value's. Returns whether there were any."""
        with np.errstate(over="ignore"):
            erased_keys = [combined.py_func(feature, value) for feature, value in entities.tolist()]  # type: ignore
        places = np.flatnonzero(np.isin(self.keys, erased_keys))
        self.keys[places], self.entities[places] = 0, 0
        self.clock["entities"] -= len(places)
        return len(places) > 0

    def _with_places(self, places: int) -> Profiles:
        grown = self._replace(keys=np.zeros(places, np.int64), entities=np.zeros(places, ENTITY))
        _move_entities(self, grown)
        return grown

    def is_valid(self) -> bool:
        has_table = len(self.keys) % _WAYS == 0 and (len(self.keys) > 0) == (len(self.tokens) > 0)
        return has_table and len(self.tokens) <= MAX_FEATURES and len(self.numbers) <= MAX_NUMBERS


def max_places(max_bytes: int) -> int:
    return int(max_bytes) // (_ENTITY_BYTES * _WAYS) * _WAYS


def _is_calendar(name: str, names: set[str]) -> bool:
    """Whether a number is a date, or its month or day. How late those are says nothing about an entity."""
    stem, _, part = name.rpartition(".")
    return f"{name}.weekday" in names or (part in ("month", "day", "weekday") and f"{stem}.hour" in names)


class ProfiledRow(NamedTuple):
    """What the profiles need of one row."""

    keys: Array  # [feature]; 0 if it is missing
    numbers: Array  # [number]: logarithms; NaN if missing

    @classmethod
    def empty(cls) -> ProfiledRow:
        return cls(np.empty(MAX_FEATURES, np.int64), np.empty(MAX_NUMBERS))


@inlined
def read_row(profiles: Profiles, cells: Cells, source: int, row: ProfiledRow) -> bool:
    """Fill `row`. Returns whether it has a feature that the profiles could take on."""
    fill(row.keys[: len(profiles.tokens)], 0)
    fill(row.numbers, np.nan)
    new_feature = new_number = False
    for cell in range(cells.starts[source], cells.starts[source + 1]):
        token, value = cells.features[cell], cells.values[cell]
        if token & WORD:
            break
        if np.isnan(value):
            continue
        index = _index_of(profiles.tokens if token & CATEGORICAL else profiles.numbers, token)
        if token & CATEGORICAL:
            if index != _NOWHERE:
                row.keys[index] = combined(token, int(value))
            else:
                new_feature = len(profiles.tokens) < MAX_FEATURES
        elif index != _NOWHERE:
            row.numbers[index] = math.copysign(math.log1p(abs(value)), value)
        elif len(profiles.numbers) < MAX_NUMBERS and len(profiles.passed_over) < MAX_FEATURES:
            new_number |= _index_of(profiles.passed_over, token) == _NOWHERE
    return new_feature or (new_number and len(profiles.tokens) > 0)


@inlined
def is_crowded(profiles: Profiles, most: int) -> bool:
    """Whether the table should grow. `most` is from `max_places`."""
    return 0 < len(profiles.keys) < most and 2 * profiles.clock[0]["entities"] >= len(profiles.keys)


@subroutine
def read_inputs(profiles: Profiles, row: ProfiledRow, time: int, inputs: Array) -> None:
    """Fill `inputs[feature * INPUTS + input]`, which must be all MISSING. It changes nothing else."""
    clock = profiles.clock[0]
    now, trained = clock["ticks"] + _advance(clock, time)[0], _total(clock["trained"])
    for index in range(len(profiles.tokens)):
        feature, own = profiles.features[index], inputs[index * INPUTS :]
        if row.keys[index] == 0 or _is_unique(feature):
            continue
        place = _find(profiles, row.keys[index])
        if place == _NOWHERE:
            if trained:
                fill(own[LABEL_RATE : LABEL_RATE + 3], quantised(0.0))
            continue
        entity = profiles.entities[place]
        idle = now - entity["seen_at"]
        own[FREQUENCY] = quantised(_log(entity["count"] / clock["rows"]) + 8)
        own[RECENCY] = quantised(_log(idle + 0.01) - 6)
        for span in range(2):
            own[VELOCITY + span] = quantised(
                _log(entity["velocity"][span]) - math.log(2) * _half_lives(feature, span, idle)
            )
        if trained:
            _read_label_rates(clock, feature, entity, now, own)
        for number in range(len(profiles.numbers)):
            deviation = (row.numbers[number] - entity["means"][number]) / (feature["spreads"][number] + 1e-30)
            if not np.isnan(deviation):
                own[DEVIATIONS + number] = quantised(math.copysign(2 * _log(1 + abs(deviation)), deviation))


@inlined
def _read_label_rates(clock: Any, feature: Any, entity: Any, now: float, inputs: Array) -> None:
    trained = _total(clock["trained"])
    for span in range(3):
        counts, fading = entity["labels"][span], _label_fading(feature, span, now - entity["labelled_at"])
        total = _total(counts) * fading
        inputs[LABEL_RATE + span] = _lift(counts[1] * fading, total, clock["trained"][1], trained, span)
        if span == MEDIUM:
            inputs[LABEL_COUNT] = quantised(_log(total + 0.01))
            for other, slot in enumerate((0, 2, 3)):
                if clock["labels"][2]:
                    rate = _lift(counts[slot] * fading, total, clock["trained"][slot], trained, span)
                    inputs[OTHER_LABEL_RATES + other] = rate


@inlined
def _lift(count: float, total: float, prior_count: float, prior_total: float, span: int) -> int:
    """The logarithm of a label's odds for an entity over its odds in the stream."""
    own, others = prior_count + 0.5, prior_total - prior_count + 0.5
    strength = PRIOR_ROWS[span] / (prior_total + 1)
    return quantised(_log((count + strength * own) * others / ((total - count + strength * others) * own)))


@subroutine
def count_arrival(profiles: Profiles, row: ProfiledRow, time: int) -> None:
    clock = profiles.clock[0]
    ticks, clock["tick_ms"] = _advance(clock, time)
    clock["ticks"] += ticks
    clock["rows"] += 1
    clock["intervals"] += time != NO_TIME and clock["time"] > 0
    if time != NO_TIME:
        clock["time"] = time
    for index in range(len(profiles.tokens)):
        feature, key = profiles.features[index], row.keys[index]
        # A sample of a feature that never repeats is enough to notice if it begins to.
        if key == 0 or (_is_unique(feature) and key % _UNIQUE_SAMPLE):
            continue
        feature["rows"] += 1
        place = _find(profiles, key)
        if place == _NOWHERE:
            place = _add(profiles, key)
        entity = profiles.entities[place]
        idle = clock["ticks"] - entity["seen_at"]
        if entity["count"]:
            feature["returns"] += 1
            feature["gap"] += (idle - feature["gap"]) / min(feature["returns"], _GAP_MEMORY)
        for span in range(2):
            entity["velocity"][span] = entity["velocity"][span] * _fading(_half_lives(feature, span, idle)) + 1
        entity["count"] += 1
        entity["seen_at"] = clock["ticks"]
        for number in range(len(profiles.numbers)):
            if not np.isnan(row.numbers[number]):
                _count_number(feature, entity, number, row.numbers[number])


@inlined
def _count_number(feature: Any, entity: Any, number: int, value: float) -> None:
    means, spreads = entity["means"], feature["spreads"]
    if np.isnan(means[number]):
        means[number] = value
        return
    deviation = value - means[number]
    means[number] += deviation / min(entity["count"], _NUMBER_MEMORY)
    spreads[number] += (abs(deviation) - spreads[number]) / min(feature["returns"], _GAP_MEMORY)


@subroutine
def count_label(profiles: Profiles, row: ProfiledRow, label: int, weight: float) -> None:
    """`label` is a token. A weight of -1 withdraws it."""
    clock = profiles.clock[0]
    slot = _slot_of(clock, label)
    for index in range(len(profiles.tokens)):
        place = _find(profiles, row.keys[index]) if row.keys[index] else _NOWHERE
        if place != _NOWHERE:
            entity = profiles.entities[place]
            for span in range(3):
                counts = entity["labels"][span]
                fading = _label_fading(profiles.features[index], span, clock["ticks"] - entity["labelled_at"])
                for other in range(LABEL_SLOTS):
                    counts[other] = counts[other] * fading if counts[other] > 1e-9 else 0.0
                counts[slot] = max(counts[slot] + weight, 0.0)
            entity["labelled_at"] = clock["ticks"]


@inlined
def count_training(profiles: Profiles, label: int) -> None:
    clock = profiles.clock[0]
    clock["trained"][_slot_of(clock, label)] += 1


@inlined
def _slot_of(clock: Any, label: int) -> int:
    tokens, slot = clock["labels"], 0
    while slot < LABEL_SLOTS - 1 and tokens[slot] != label and tokens[slot] != 0:
        slot += 1
    tokens[slot] = label
    return slot


@inlined
def _advance(clock: Any, time: int) -> tuple[float, float]:
    """The ticks from the last row to one at this time, and the length of a tick after it."""
    if time == NO_TIME or clock["time"] == 0:
        return 1.0, clock["tick_ms"]
    interval = max(time - clock["time"], 0) * 1.0
    if clock["tick_ms"]:
        interval = min(interval, _LONGEST_PAUSE * max(clock["tick_ms"], 1.0))
    tick_ms = clock["tick_ms"] + (interval - clock["tick_ms"]) / min(clock["intervals"] + 1, _TICK_MEMORY)
    return interval / tick_ms if tick_ms else 1.0, tick_ms


@inlined
def _half_lives(feature: Any, span: int, ticks: float) -> float:
    return ticks / (_VELOCITY_GAPS[span] * (feature["gap"] + 16))


@inlined
def _label_fading(feature: Any, span: int, ticks: float) -> float:
    return _fading(ticks / max(_LABEL_GAPS[span] * feature["gap"], _LABEL_TICKS[span]))


@inlined
def _is_unique(feature: Any) -> bool:
    """Whether its values never come back, as with a transaction's id."""
    return feature["rows"] >= _UNIQUE_AFTER and feature["returns"] < _UNIQUE_RETURNS * feature["rows"]


@inlined
def _first_place(profiles: Profiles, key: int) -> int:
    return ((key >> 24 & 0xFFFFFFFF) * (len(profiles.keys) // _WAYS) >> 32) * _WAYS


@inlined
def _find(profiles: Profiles, key: int) -> int:
    first = _first_place(profiles, key)
    for place in range(first, first + _WAYS):
        if profiles.keys[place] == key:
            return place
    return _NOWHERE


@inlined
def _add(profiles: Profiles, key: int) -> int:
    """Take a free place, or evict the entity idle for longest. Each return, up to eight, counts against idleness."""
    first = _first_place(profiles, key)
    chosen, lowest = first, np.inf
    for place in range(first, first + _WAYS):
        if profiles.keys[place] == 0:
            chosen = place
            profiles.clock[0]["entities"] += 1
            break
        entity = profiles.entities[place]
        worth = entity["seen_at"] + min(entity["count"] - 1, 8) * len(profiles.keys)
        if worth < lowest:
            chosen, lowest = place, worth
    profiles.keys[chosen], entity = key, profiles.entities[chosen]
    entity["seen_at"] = entity["labelled_at"] = profiles.clock[0]["ticks"]
    entity["count"] = 0
    fill(entity["velocity"], 0)
    for span in range(3):
        fill(entity["labels"][span], 0)
    fill(entity["means"], np.nan)
    return chosen


@kernel
def _move_entities(old: Profiles, new: Profiles) -> None:
    new.clock[0]["entities"] = 0
    for place in range(len(old.keys)):
        if old.keys[place]:
            new.entities[_add(new, old.keys[place])] = old.entities[place]


@inlined
def _index_of(tokens: Array, token: int) -> int:
    for index in range(len(tokens)):
        if tokens[index] == token:
            return index
    return _NOWHERE


@inlined
def _total(counts: Array) -> float:
    return counts[0] + counts[1] + counts[2] + counts[3]


@inlined
def _log(value: float) -> float:
    """A natural logarithm to within 0.01, which is far finer than an input's byte."""
    bits = np.float32(value).view(np.int32)
    mantissa = np.float32(bits & 0x7FFFFF) * 2.0**-23
    return (bits * 2.0**-23 - 127 + 0.346 * mantissa * (1 - mantissa)) * math.log(2)  # type: ignore


@inlined
def _fading(half_lives: float) -> float:
    """What is left after so many half-lives, to within 0.1%."""
    whole = np.int32(min(half_lives, 40.0) if half_lives > 0 else 0.0)
    part = min(half_lives - whole, 1.0)
    return (1 - part * (0.6931 - part * (0.2369 - part * 0.0438))) * np.int32((127 - whole) << 23).view(np.float32)  # type: ignore
