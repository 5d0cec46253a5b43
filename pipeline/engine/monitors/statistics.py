"""The kernel that keeps each feature's statistics, a block of rows at a time, and tests each block against the past.

Every statistic is the mean of one number a row. A block is out of bounds if a statistic is far both from its long-run
mean and from its recent one, by the measure of how much blocks have varied. So neither a cycle nor a slow trend is.
"""

from typing import Any, NamedTuple

import numpy as np

from ....models.core.arrays import F64, I64, Bools, Records
from ....models.core.batch import CATEGORICAL, WORD, Cells
from ....models.core.jit import inlined, kernel, subroutine
from ....models.core.snapshot import stored_record
from .scopes import SHARED, ScopedRows

BLOCK_ROWS = 128
ACCEPTED_AFTER = 800  # blocks for which a feature has been broken; then that is its normal
PRESENT, IS_CATEGORY, REPEATS, IS_NEW, MAGNITUDE, LEVEL, SPREAD, FALLS = range(8)
STATISTICS = 8
FINISHED, NEEDS_COLUMNS, HAS_NEWS = range(3)  # why the kernel returned

_WARM_BLOCKS, _MEMORY_BLOCKS, _YOUNG_BLOCKS = 6, 256, 32
_LEAST_VALUES = 32  # for a statistic; those of a sparse feature are carried over to the next block
_CONFIRMING, _CALM = 2, 3  # blocks in a row that begin a break, and that end it
_DEVIATIONS = 4.5
# By statistic, the least change that matters. MAGNITUDE is in powers of two, and the others lie between -1 and 1.
_LEAST_CHANGE = (0.1, 0.1, 0.1, 0.12, 2.0, 0.1, 0.07, 2.0)
_LEAST_CHANGE_OF_MIX, _LEAST_MAGNITUDE_OF_A_CLOCK = 0.25, 6.0
_SAMPLED, _REMEMBERED, _MOST_COUNTED, _NEW_FOR_BLOCKS = 31, 256, 30, 4
_EPOCH_SECONDS = 1e9

SUMS = stored_record("monitor_sums", count="f8", total="f8", squares="f8")
REFERENCE = stored_record(
    "monitor_reference",
    blocks="f8",
    mean="f8",
    variance="f8",  # between blocks
    noise="f8",  # the part of that which chance explains
    within="f8",  # the variance within a block
    recent="f8",
    last="f8",  # the last block's value, even if it was out of bounds
    last_within="f8",
    excess="f8",  # how far out that was; over 1 is out of bounds
)
FEATURE = stored_record(
    "monitor_feature",
    previous="f8",
    center="f8",
    scale="f8",  # 0 until the sample is full
    sampled="i8",
    first_block="i8",  # 0 until the scope has had the feature
    strikes="i8",  # blocks out of bounds since the last calm ones
    calm="i8",
    struck_at="i8",  # the first of those blocks
    is_usual="i8",
    is_reported="i8",
    sample=("f8", _SAMPLED),
    categories=("u2", _REMEMBERED),  # fingerprints, by hash
    counts=("u1", _REMEMBERED),
    first_seen=("u4", _REMEMBERED),  # the block in which each came
)
SCOPE = stored_record("monitor_scope", rows="i8", usual_features="i8")


class Statistics(NamedTuple):
    """The kernel's state. A column stands for one feature's name, in all scopes."""

    names: I64  # by place in a hash table, a name's token or 0
    columns: I64  # by the same place
    is_date_part: Bools  # by column
    scopes: Records
    features: Records  # [scope, column]
    sums: Records  # [scope, column, statistic], of the block so far
    references: Records  # likewise


class Presence(NamedTuple):
    """For each row, how many features its scope usually has, and how many of those the row has."""

    usual: I64
    found: I64


@inlined
def place_of(names: I64, token: int) -> int:
    place = (token >> 1) & (len(names) - 1)
    while names[place] and names[place] != token:
        place = (place + 1) & (len(names) - 1)
    return place


@inlined
def _add(sums: Any, value: float) -> None:
    sums["count"] += 1
    sums["total"] += value
    sums["squares"] += value * value


@inlined
def _see_number(feature: Any, sums: Records, value: float, bits: int) -> None:
    if value != feature["previous"]:
        _add(sums[FALLS], value < feature["previous"])
    if value:
        _add(sums[MAGNITUDE], (bits & 0x7FFF_FFFF_FFFF_FFFF) * 2.0**-52 - 1023)  # within 0.09 of the logarithm
    if feature["scale"]:
        # Bounded, so that a heavy tail or a sentinel weighs no more than any other outlier.
        distance = min(max(value - feature["center"], -1e300), 1e300)
        score = distance / (feature["scale"] + abs(distance))
        _add(sums[LEVEL], score)
        _add(sums[SPREAD], abs(score))
    else:
        _sample(feature, value)


@subroutine
def _sample(feature: Any, value: float) -> None:
    """Keep the first values in order, and take the center and the scale from their quartiles."""
    sample, place = feature["sample"], min(max(feature["sampled"], 0), _SAMPLED - 1)
    feature["sampled"], value = place + 1, min(max(value, -1e300), 1e300)
    while place and sample[place - 1] > value:
        sample[place], place = sample[place - 1], place - 1
    sample[place] = value
    if feature["sampled"] == _SAMPLED:
        feature["center"] = sample[_SAMPLED // 2]
        quartiles, whole = sample[3 * _SAMPLED // 4] - sample[_SAMPLED // 4], sample[_SAMPLED - 1] - sample[0]
        feature["scale"] = quartiles if quartiles else whole if whole else max(abs(value), 1.0)


@inlined
def _see_category(feature: Any, sums: Records, token: Any, block: int) -> None:
    """It remembers the frequent categories, in a table where each has two places and a miss weakens the weaker."""
    place, fingerprint = (token >> 1) % _REMEMBERED, (token >> 9) & 0xFFFF
    categories, counts, first_seen = feature["categories"], feature["counts"], feature["first_seen"]
    if categories[place] != fingerprint and (categories[place ^ 1] == fingerprint or counts[place ^ 1] < counts[place]):
        place ^= 1
    if categories[place] != fingerprint and counts[place] <= 1:
        categories[place], counts[place], first_seen[place] = fingerprint, 0, block
    is_known = categories[place] == fingerprint
    counts[place] = min(counts[place] + 1, _MOST_COUNTED) if is_known else counts[place] - 1
    if block > feature["first_block"] + 1:
        since = (feature["struck_at"] if feature["strikes"] else block) - _NEW_FOR_BLOCKS
        _add(sums[IS_NEW], not is_known or first_seen[place] > max(since, feature["first_block"] + 1))
    # Two random projections of the categories' shares.
    _add(sums[LEVEL], ((token >> 25) & 0xFFF) / 2048 - 1)
    _add(sums[SPREAD], ((token >> 37) & 0xFFF) / 2048 - 1)


@subroutine
def _is_like_a_clock(feature: Any, references: Records) -> bool:
    """Whether it rarely changes, mostly rises, or is a time. It is then meant to reach values that it never had."""
    is_time = feature["center"] > _EPOCH_SECONDS and feature["scale"] < 0.01 * feature["center"]
    falls = references[FALLS]
    return is_time or references[REPEATS]["mean"] > 0.98 or (falls["blocks"] > 0 and falls["mean"] < 0.2)


@subroutine
def _excess(references: Records, statistic: int, noise: float, like_a_clock: bool) -> float:
    reference, least = references[statistic], _LEAST_CHANGE[statistic]
    change = reference["last"] - reference["mean"]
    if like_a_clock and statistic == MAGNITUDE:
        least = _LEAST_MAGNITUDE_OF_A_CLOCK
    elif (
        (like_a_clock and statistic > IS_CATEGORY)
        or (statistic == PRESENT and change > 0)
        or (statistic == IS_NEW and change < 0)
        or (statistic == REPEATS and reference["last"] < 0.95)
    ):
        return 0.0
    elif statistic >= LEVEL and references[IS_CATEGORY]["mean"] > 0.5:
        least = _LEAST_CHANGE_OF_MIX
    chance = max(reference["noise"], noise)
    deviation = np.sqrt(max(reference["variance"], chance))
    if reference["variance"] > 3 * chance:  # it moves by itself, and a short past has not shown how far
        deviation *= 1 + 16 / reference["blocks"]
    limit = max(least, _DEVIATIONS * deviation)
    return min(abs(change), 1.5 * abs(reference["last"] - reference["recent"])) / limit


@subroutine
def _learn(reference: Any, noise: float) -> None:
    reference["blocks"] += 1
    weight, change = 1 / min(reference["blocks"], _MEMORY_BLOCKS), reference["last"] - reference["mean"]
    reference["mean"] += weight * change
    reference["variance"] = (1 - weight) * (reference["variance"] + weight * change * change)
    reference["noise"] += weight * (noise - reference["noise"])
    reference["within"] += weight * (reference["last_within"] - reference["within"])
    reference["recent"] += max(weight, 0.4) * (reference["last"] - reference["recent"])


@subroutine
def _forget(feature: Any, sums: Records, references: Records, first: int, stop: int) -> None:
    """Start some statistics afresh, with a new center and scale."""
    feature["sampled"], feature["scale"] = 0, 0.0
    for statistic in range(first, stop):
        references[statistic]["blocks"] = references[statistic]["mean"] = references[statistic]["excess"] = 0.0
        sums[statistic]["count"] = sums[statistic]["total"] = sums[statistic]["squares"] = 0.0


@subroutine
def _end_block(feature: Any, sums: Records, references: Records, block: int, is_date_part: bool) -> None:
    like_a_clock, worst = _is_like_a_clock(feature, references), 0.0
    sums[PRESENT]["count"] = BLOCK_ROWS
    for statistic in range(STATISTICS):
        own, reference = sums[statistic], references[statistic]
        reference["excess"] = 0.0
        if own["count"] >= _LEAST_VALUES:
            mean = own["total"] / own["count"]
            within = max(own["squares"] / own["count"] - mean * mean, 0.0)
            reference["last"], reference["last_within"] = mean, within
            if reference["blocks"] >= _WARM_BLOCKS and not (is_date_part and statistic > IS_CATEGORY):
                reference["excess"] = _excess(references, statistic, within / own["count"], like_a_clock)
                worst = max(worst, reference["excess"])

    if worst > 1:
        if not feature["strikes"]:
            feature["struck_at"] = block
        feature["strikes"] += 1
        feature["calm"] = 0
    elif sums[REPEATS]["count"] >= _LEAST_VALUES or not sums[REPEATS]["count"]:
        feature["calm"] += 1
        if feature["calm"] >= _CALM or not feature["is_reported"]:
            feature["strikes"] = 0
    for statistic in range(STATISTICS):
        own = sums[statistic]
        if own["count"] >= _LEAST_VALUES:
            if not feature["strikes"] and block > feature["first_block"]:  # the first block may be a part of one
                _learn(references[statistic], references[statistic]["last_within"] / own["count"])
            own["count"] = own["total"] = own["squares"] = 0.0

    has_wandered = abs(references[LEVEL]["recent"]) > 0.7  # so far that the scores no longer tell values apart
    if feature["strikes"] and block - feature["struck_at"] >= ACCEPTED_AFTER:
        feature["strikes"], feature["first_block"] = 0, block
        _forget(feature, sums, references, 0, STATISTICS)
    elif not feature["strikes"] and feature["scale"] and references[LEVEL]["blocks"] and has_wandered:
        _forget(feature, sums, references, LEVEL, SPREAD + 1)


@subroutine
def _end_blocks(state: Statistics, scope: int, block: int) -> bool:
    """End the block of each of a scope's features. True if a break has been confirmed, or a reported one is over."""
    has_news, usual = False, 0
    for column in range(state.features.shape[1]):
        feature, references = state.features[scope, column], state.references[scope, column]
        if feature["first_block"]:
            _end_block(feature, state.sums[scope, column], references, block, state.is_date_part[column])
            has_news |= not feature["strikes"] if feature["is_reported"] else feature["strikes"] >= _CONFIRMING
            is_established = feature["first_block"] <= 2 or references[PRESENT]["blocks"] >= _YOUNG_BLOCKS
            feature["is_usual"] = is_established and references[PRESENT]["mean"] >= 0.5
            usual += feature["is_usual"]
    state.scopes[scope]["usual_features"] = usual
    return has_news


@subroutine
def _restart(state: Statistics, scope: int) -> None:
    state.scopes[scope]["rows"] = state.scopes[scope]["usual_features"] = 0
    for column in range(state.features.shape[1]):
        feature = state.features[scope, column]
        feature["first_block"] = feature["strikes"] = feature["is_reported"] = feature["is_usual"] = 0
        for place in range(_REMEMBERED):
            feature["first_seen"][place] = feature["counts"][place] = 0
        _forget(feature, state.sums[scope, column], state.references[scope, column], 0, STATISTICS)


@subroutine
def _leave_shared_scope(state: Statistics) -> None:
    """A busy key has got a scope of its own. What its rows have done to the shared one is no break."""
    if state.scopes[SHARED]["rows"] < _YOUNG_BLOCKS * BLOCK_ROWS:
        is_quiet = True
        for feature in state.features[SHARED]:
            is_quiet &= not feature["is_reported"]
        if is_quiet:
            _restart(state, SHARED)
    for feature in state.features[SHARED]:
        feature["strikes"] *= feature["is_reported"]


@inlined
def _has_new_name(names: I64, cells: Cells, row: int) -> bool:
    for cell in range(cells.starts[row], cells.starts[row + 1]):
        token = cells.features[cell]
        if not token & WORD and not names[place_of(names, token & ~CATEGORICAL)]:
            return True
    return False


@kernel
def observe(
    state: Statistics, cells: Cells, bits: I64, scoped: ScopedRows, start: int, adds: bool, presence: Presence
) -> tuple[int, int]:
    """Take rows from `start` on. Returns why it stopped, and the index of the first row that it has not taken.

    `bits` are the cells' values, viewed as integers. If it `adds` columns, it stops before a row with a new name.
    """
    values: F64 = cells.values
    for index in range(start, len(scoped.rows)):
        row, scope = scoped.rows[index], scoped.scopes[index]
        if adds and _has_new_name(state.names, cells, row):
            return NEEDS_COLUMNS, index
        if scoped.is_first[index]:
            _restart(state, scope)
            _leave_shared_scope(state)
        own, found = state.scopes[scope], 0
        block: Any = own["rows"] // BLOCK_ROWS + 1
        for cell in range(cells.starts[row], cells.starts[row + 1]):
            token, value = cells.features[cell], values[cell]
            place = place_of(state.names, token & ~CATEGORICAL)
            if token & WORD or value != value or not state.names[place]:
                continue
            feature, sums = state.features[scope, state.columns[place]], state.sums[scope, state.columns[place]]
            if not feature["first_block"]:
                feature["first_block"] = block
            _add(sums[PRESENT], 1.0)
            _add(sums[IS_CATEGORY], token & CATEGORICAL)
            _add(sums[REPEATS], value == feature["previous"])
            if token & CATEGORICAL:
                _see_category(feature, sums, np.int64(value), block)
            else:
                _see_number(feature, sums, value, bits[cell])
            feature["previous"] = value
            found += feature["is_usual"]
        presence.usual[index], presence.found[index] = own["usual_features"], min(found, own["usual_features"])
        own["rows"] += 1
        if own["rows"] % BLOCK_ROWS == 0 and _end_blocks(state, scope, block):
            return HAS_NEWS, index + 1
    return FINISHED, len(scoped.rows)


@kernel
def index_names(names: I64, columns: I64, tokens: I64) -> None:
    """Fill the hash table from each column's token."""
    for column, token in enumerate(tokens):
        place = place_of(names, token)
        names[place], columns[place] = token, column
