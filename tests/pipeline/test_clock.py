"""No minority of records and no backfill makes a row expire, deletes a model or stops a profile."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwell.models.core.actions import NO_TIME
from driftwell.pipeline.engine.clock import EventClock
from tests.engines import START, causes, learner_of, new_engine, outputs_of, restored
from tests.pipeline.test_late_labels import DAY, EXPIRING, features, label, learnt

HOUR = 3600
INTERVAL = 20  # seconds between live rows
ROWS_PER_DAY = DAY // INTERVAL
LIVE_SECONDS = INTERVAL * np.arange(3 * ROWS_PER_DAY)
CUT = 2 * ROWS_PER_DAY  # the live row before which other records are inserted
CUT_SECOND = INTERVAL * CUT
# The seconds of other records, from the live time at which they come. A backfill may outnumber all live records.
DISTURBANCES = {
    "one row a year ahead": [365 * DAY],
    "a forecast of seven days": DAY * np.arange(2, 9),
    "700 rows a day ahead": np.full(700, DAY),
    "3,000 rows a year ahead": np.full(3000, 365 * DAY),
    "3,000 rows an hour apart": HOUR * np.arange(3000),
    "1,000 rows ten minutes apart": 600 * np.arange(1000),
    "a short backfill": -60 * DAY + INTERVAL * np.arange(2000),
    "a long backfill": -60 * DAY + 100 * np.arange(30_000),
    "a backfill up to the present": -10 * DAY + 40 * np.arange(10 * DAY // 40),
}


def advance(clock, seconds, timeout=DAY):
    """The watermarks and the row times, in seconds."""
    times = np.round(1000 * (START + np.asarray(seconds))).astype(np.int64)
    readings = clock.advance(times, np.ones(len(times), bool), [1000 * timeout])
    row_seconds = np.where(readings.row_times == NO_TIME, np.nan, readings.row_times / 1000 - START)
    return readings.watermarks / 1000 - START, row_seconds


def make_live_records():
    """A fraud, which is one row in ten, is reported after 23 hours."""
    delay_rows = 23 * HOUR // INTERVAL
    records = []
    for row, second in enumerate(LIVE_SECONDS.tolist()):
        records.append([features(row, second, a=float(row))])
        if row >= delay_rows and (row - delay_rows) % 10 == 0:
            records[-1].append(label(row - delay_rows, second))
    return records


def insert_records(inserted, live_share=0):
    """The live records with others at `CUT`. With a `live_share`, that share of the records there is still live."""
    groups = make_live_records()
    if live_share:
        step = round(1 / live_share)
        for index, start in enumerate(range(0, len(inserted), step)):
            groups[CUT + index] += inserted[start : start + step]
    else:
        groups[CUT] += inserted
    return [record for group in groups for record in group]


@pytest.mark.parametrize("live_share", [0, 0.01])
@pytest.mark.parametrize("offsets", DISTURBANCES.values(), ids=DISTURBANCES)
def test_no_pending_fraud_is_learnt_as_good(offsets, live_share):
    inserted = [features(f"other-{row}", CUT_SECOND + int(offset), b"other") for row, offset in enumerate(offsets)]
    rows = learnt(new_engine(EXPIRING), insert_records(inserted, live_share))
    assert rows == [(row, "ok" if row % 10 else "fraud") for row in range(len(rows))]
    assert len(rows) > 0.9 * ROWS_PER_DAY


@pytest.mark.parametrize("offsets", DISTURBANCES.values(), ids=DISTURBANCES)
def test_no_live_model_is_deleted(offsets):
    row = {"x": {"a": 1}, "y": 1}
    records = [(row, b"%d" % (index % 100), second) for index, second in enumerate(LIVE_SECONDS.tolist())]
    records[CUT:] = [(row, b"%d" % (index % 10), second) for index, (*_, second) in enumerate(records[CUT:][:2000])]
    records[CUT:CUT] = [(row, b"%d" % (index % 50), CUT_SECOND + int(offset)) for index, offset in enumerate(offsets)]
    engine = new_engine(idle_seconds=DAY)
    events = outputs_of(engine, records)[1]
    assert [event for event in events if event["type"] == "expiry"] == []
    assert engine.model_count == 100


def test_a_long_backfill_expires_by_its_own_time_and_the_live_rows_afterwards():
    backfill = [features(f"old-{row}", -60 * DAY + 100 * row, a=-1.0) for row in range(30_000)]
    live = [features(row, second, a=float(row)) for row, second in enumerate(LIVE_SECONDS.tolist())]
    engine = new_engine(EXPIRING)
    assert learnt(engine, live[:3000]) == []
    assert 28_000 < learnt(engine, backfill).count((-1.0, "ok")) == 30_000 + 3000 - engine.join.held_rows
    live_rows = [a for a, _ in learnt(restored(engine), live[3000:]) if a >= 0]
    assert live_rows == list(range(len(live_rows)))
    assert 1.9 * ROWS_PER_DAY < len(live_rows) <= 2 * ROWS_PER_DAY


@pytest.mark.parametrize("interval", [0.01, 20, HOUR, 3 * DAY])
def test_the_watermark_follows_steady_records_closely(interval):
    seconds = np.random.default_rng(1).exponential(interval, 20_000).cumsum()
    watermarks, row_seconds = advance(EventClock(), seconds)
    lag_in_records = np.arange(len(seconds)) - np.searchsorted(seconds, watermarks + 0.001)
    assert lag_in_records.min() >= -1
    assert np.median(lag_in_records) <= min(max(0.07 * DAY / interval, 8), 650)
    assert lag_in_records.max() <= min(max(0.1 * DAY / interval, 40), 750)
    np.testing.assert_allclose(row_seconds, seconds, atol=0.001)


@pytest.mark.parametrize(("pause", "max_standstill"), [(8 * HOUR, 10 * HOUR), (400 * DAY, 1.1 * DAY)])
def test_after_a_pause_the_watermark_resumes_within_its_length_or_the_timeout(pause, max_standstill):
    clock = EventClock()
    advance(clock, LIVE_SECONDS)
    seconds = LIVE_SECONDS[-1] + pause + LIVE_SECONDS
    watermarks, _ = advance(clock, seconds)
    assert (seconds - watermarks)[int(max_standstill / INTERVAL) :].max() < 0.1 * DAY


@pytest.mark.parametrize(("slowdown", "max_records"), [(3, 2500), (10, 3500), (50, 2 * ROWS_PER_DAY)])
def test_the_watermark_adapts_to_a_lasting_fall_in_traffic(slowdown, max_records):
    clock = EventClock()
    advance(clock, LIVE_SECONDS)
    seconds = LIVE_SECONDS[-1] + slowdown * LIVE_SECONDS
    watermarks, _ = advance(clock, seconds)
    assert (seconds - watermarks)[max_records:].max() < 0.15 * DAY


@pytest.mark.parametrize("error", [365 * DAY, DAY, -DAY])
@pytest.mark.parametrize("outliers", [slice(5000, 5001), slice(5000, None, 7), slice(5000, 5015)])
def test_an_outlier_gets_no_row_time_and_changes_no_other(outliers, error):
    seconds = LIVE_SECONDS.astype(float)
    seconds[outliers] += error
    expected = LIVE_SECONDS.astype(float)
    expected[outliers] = np.nan
    np.testing.assert_array_equal(advance(EventClock(), seconds)[1], expected)


@pytest.mark.parametrize("future_rows", [range(0), range(1), range(900, 901), range(900, 1600), range(2000)], ids=str)
def test_profiles_keep_time_after_future_rows(future_rows):
    """A tick is the mean time between rows, so 1,000 rows take about 1,000 ticks."""
    seconds = [10 * row + 365 * DAY * (row in future_rows) for row in range(5000)]
    records = [({"x": {"card": f"c{row % 50}"}, "y": row % 3 == 0}, b"k", second) for row, second in enumerate(seconds)]
    engine = new_engine(learner="auto")
    outputs_of(engine, records[:4000])
    ticks_before = learner_of(engine).sparse.profiles.clock["ticks"].item()
    outputs_of(engine, records[4000:])
    assert learner_of(engine).sparse.profiles.clock["ticks"].item() - ticks_before == pytest.approx(1000, rel=0.2)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 400), max_size=8))
def test_jumps_and_backfills_give_the_same_outputs_whatever_the_batches_and_restarts(seed, cuts):
    rng = np.random.default_rng(seed)
    eras = np.repeat(rng.integers(3, size=400), rng.choice([1, 5, 30, 60], 400))[:400]
    seconds = (9 * DAY * eras + HOUR * np.arange(400)).tolist()
    keys = [b"a", b"b", b"c", b"d"]
    records = [
        [features, features, label][rng.integers(3)](int(rng.integers(60)), second, keys[rng.integers(4)])
        for second in seconds
    ]
    policy = {"routes": [EXPIRING | {"keys": "[ab]"}], "idle_seconds": 2 * DAY, "metrics_every": 1, "held_bytes": 6000}
    expected = outputs_of(new_engine(**policy), records)
    assert outputs_of(new_engine(**policy), records, cuts, restart=True) == expected


def test_by_default_a_label_is_assumed_after_a_day_and_awaited_for_120_days():
    engine = new_engine(EXPIRING | {"keys": "k"})
    records = [features(0), features(0, key=b"patient"), features(1, key=b"patient")]
    records += [({"x": {}}, b"clock", hour * HOUR) for hour in range(122 * 24)]
    assert learnt(engine, records[: 3 + 24]) == []
    assert learnt(engine, records[3 + 24 : 3 + 36]) == [(1.0, "ok")]
    assert outputs_of(engine, [*records[3 + 36 : 3 + 119 * 24], label(0, 119 * DAY, b"patient")])[2] == []
    assert learner_of(engine, b"patient").n_learnt == 1
    _, events, (reject,) = outputs_of(engine, [*records[3 + 119 * 24 :], label(1, 122 * DAY, b"patient")])
    assert "expired" in reject["reason"]
    assert causes(events) == ["label_too_late"]


def test_adding_label_on_expiry_applies_to_the_rows_that_are_held():
    engine = new_engine(EXPIRING | {"keys": "other"})
    outputs_of(engine, [features(hour, hour * HOUR) for hour in range(100)])
    engine.adopt(new_engine(EXPIRING).policy)
    assert len(learnt(engine, [features(100, 100 * HOUR)])) > 60


def test_rows_that_get_no_label_do_not_crowd_out_those_that_do():
    """The budget holds two days of rows, and the default hold is far longer."""
    records = []
    for row in range(2000):
        second = 600 * row
        records += [features(row, second, b"unlabelled"), features(row, second), label(row - 1, second, y=row % 2)]
    assert len(learnt(new_engine(held_bytes=46 * 300), records)) == 1999
