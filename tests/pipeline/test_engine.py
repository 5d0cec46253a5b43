import base64
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwell.generators import open_source
from driftwell.models.core import snapshot
from driftwell.models.core.batch import WORD
from driftwell.pipeline.engine import MAX_MESSAGE_BYTES, ModelCache, RecordBatch, cache
from driftwell.pipeline.engine.decode import MAX_VALUE_BYTES, decode
from driftwell.pipeline.engine.engine import Engine
from driftwell.pipeline.engine.policy import Policy
from driftwell.pipeline.evaluation import Input
from tests.engines import answer, new_engine, outputs_of, restored
from tests.rig import drifting_values
from tests.samples import fingerprint

GOOD = b'{"x": {"a": 1.5, "b": "u"}, "y": "ok"}'


def raw_run(engine, values, keys=None, start=0):
    return [output.values for output in answer(engine, values, keys, start=start)]


def run(values, keys=None, engine=None, **policy):
    """The predictions, the events and the rejects."""
    values = [value if isinstance(value, bytes | None) else orjson.dumps(value) for value in values]
    return [[*map(orjson.loads, messages)] for messages in raw_run(engine or Engine(3, Policy(**policy)), values, keys)]


def state_of(engine):
    return {key: fingerprint(entry.live()) for key, entry in engine.models.items()}


def test_a_prediction_has_the_contracts_fields():
    predictions, _, _ = run([GOOD, {"id": "t1", "x": {"a": 1.5}}, {"id": 7, "x": {"a": 2}, "y": False, "other": 0}])
    assert predictions == [
        {"partition": 3, "offset": 0, "prediction": None, "confidence": 0, "concept": 0, "y": "ok"},
        {"id": "t1", "partition": 3, "offset": 1, "prediction": "ok", "confidence": 1, "concept": 0},
        {"id": 7, "partition": 3, "offset": 2, "prediction": "ok", "confidence": 1, "concept": 0, "y": False},
    ]


def test_ids_come_back_as_they_went_in():
    for ids in [7, "7", "null", None, '"'], ["a,b", 1], [None, 1]:
        assert [message.get("id") for message in run([{"id": at, "x": [1]} for at in ids], learner="htnb")[0]] == ids


def test_labels_come_back_as_the_type_that_they_went_in():
    labels = [1, "1", True, 0, False, "", 2**63]
    predictions, _, _ = run([{"x": {"kind": repr(y)}, "y": y} for y in labels * 30])
    assert [repr(message["prediction"]) for message in predictions[-7:]] == [*map(repr, labels)]
    assert [repr(message["y"]) for message in predictions[:7]] == [*map(repr, labels)]


@pytest.mark.parametrize(
    "spelling",
    [
        b'{"x": {"a": {"b": 2, "c": ["NaN"]}}, "y": 1}',
        b'{"y": 1, "x": {"a.c.0": "NaN", "a.b": 2.0, "gone": null}}',
        b'{"x": {"a": {"b": 2e0, "c": ["NaN", NaN]}, "\\"NaN": NaN, "empty": {}}, "y": 1, "id": null}',
    ],
)
def test_nested_missing_and_nan_spellings_are_one_row(spelling):
    plain, other = Engine(0, Policy()), Engine(0, Policy())
    run([b'{"x": {"a.b": 2, "a.c.0": "NaN"}, "y": 1}'], engine=plain)
    run([spelling], engine=other)
    assert state_of(other) == state_of(plain) != {}


def test_a_name_that_comes_as_a_number_and_as_text_is_two_features():
    engine = Engine(0, Policy())
    run([{"x": {"a": value}, "y": 0} for value in (1, "1", True)], engine=engine)
    encoder = engine.models[b"k"].live().learner.encoder
    assert (encoder.numeric, encoder.categorical) == (["a"], ["a"])


BAD = {
    "tombstone": (None, "tombstone"),
    "empty": (b"", "empty"),
    "binary": (b"\xff\x00\xfe", "not JSON"),
    "cut short": (GOOD[:-3], "not JSON"),
    "two objects": (GOOD + GOOD, "not JSON"),
    "half a character": (b'{"x": {"a": "\\ud800"}, "y": 1}', "not JSON"),
    "a list": (b"[1, 2]", "expected an object"),
    "a string": (b'"id"', "expected an object"),
    "no x": (b'{"y": 1}', "x: missing"),
    "a late label is a list": (b'{"id": "t", "y": [1]}', "y: expected"),
    "only an id": (b'{"id": "t", "y": null}', "x: missing"),
    "x is text": (b'{"x": "a", "y": 1}', "x: expected an object or a list of numbers, got a string"),
    "x is null": (b'{"x": null, "y": 1}', "got null"),
    "y is a list": (b'{"x": {}, "y": []}', "y: expected a string, integer or boolean, got a list"),
    "y has a fraction": (b'{"x": {}, "y": 1.5}', "y: expected"),
    "y beyond 64 bits": (b'{"x": {"a": 1}, "y": 1e20}', "y: an integer label must fit in 64 bits"),
    "y below 64 bits": (b'{"x": {"a": 1}, "y": -1e19}', "y: an integer label must fit in 64 bits"),
    "y of 30 digits": (b'{"x": {"a": 1}, "y": %d}' % 10**29, "y: an integer label must fit in 64 bits"),
    "a late label of 1e300": (b'{"id": "t", "y": 1e300}', "y: an integer label must fit in 64 bits"),
    "id is an object": (b'{"x": {}, "id": {}}', "id: expected"),
    "infinity": (b'{"x": {"a": Infinity}, "y": 1}', "not JSON"),
    "too large a number": (b'{"x": {"a": 1e999}, "y": 1}', "infinity"),
    "a name twice": (b'{"x": {"a.b": 1, "a": {"b": 2}}, "y": 1}', "x.a.b: given twice"),
    "deep": (b'{"y": 1, "x": ' + b"[" * 17 + b"]" * 17 + b"}", "nested more than 16 deep"),
    "very deep": (b'{"y": NaN, "x": ' + b"[" * 200_000 + b"]" * 200_000 + b"}", "not JSON"),
    "wide": (orjson.dumps({"x": {f"f{index}": 1 for index in range(2001)}, "y": 1}), "more than 2,000 features"),
    "a long list": (orjson.dumps({"x": [0] * 400_000, "y": 1}), "more than 2,000 features"),
    "a long name": (orjson.dumps({"x": {"n" * 1001: "a"}, "y": 1}), "a name is longer than 1,000"),
    "a long category": (orjson.dumps({"x": {"a": "v" * 1001}, "y": 1}), "x.a: longer than 1,000"),
    "a long label": (orjson.dumps({"x": {}, "y": "v" * 1001}), "y: longer than 1,000"),
    "a long id": (orjson.dumps({"x": {}, "id": "v" * 1001}), "id: longer than 1,000"),
    "huge": (GOOD + b" " * MAX_VALUE_BYTES, "the limit is 1,048,576"),
    "all escapes": (b"\x01" * 800_000, "not JSON"),
    "open quotes": (b"NaN" + b'"\\' * 400_000, "not JSON"),
}


@pytest.mark.parametrize(("value", "reason"), BAD.values(), ids=BAD)
def test_a_bad_record_is_rejected_with_its_reason_and_leaves_no_trace(value, reason):
    clean, troubled = Engine(3, Policy()), Engine(3, Policy())
    run([GOOD, GOOD], engine=clean)
    predictions, _, (reject, _) = raw_run(troubled, [GOOD, value, GOOD, value], [b"k", b"k", b"k", b"new"])
    assert (len(predictions), state_of(troubled)) == (2, state_of(clean))
    assert len(reject) <= MAX_MESSAGE_BYTES
    reject = orjson.loads(reject)
    assert reason in reject["reason"]
    assert (reject["partition"], reject["offset"]) == (3, 1)
    quoted = base64.b64decode(reject["value"]) if "encoding" in reject else value and reject["value"].encode()
    assert quoted == value or (reject["truncated_from"] == len(value) and value.startswith(quoted))


def test_a_record_past_a_models_limit_is_rejected_and_the_rest_go_on():
    predictions, _, rejects = run([{"x": {}, "y": label} for label in [*range(1002), 5]], learner="htnb")
    assert [reject["offset"] for reject in rejects] == [1000, 1001]
    assert "more than 1,000 classes" in rejects[0]["reason"]
    assert predictions[-1]["offset"] == 1002


def test_keys_get_models_in_the_order_of_their_first_labels_up_to_the_limit():
    unlabelled = b'{"x": {"a": 1}}'
    keys = [b"c", None, b"", b"c", b"c", None, b"k" * 1001]
    predictions, _, rejects = run(
        [unlabelled, GOOD, GOOD, GOOD, unlabelled, GOOD, GOOD], keys, max_keys=2, learner="htnb"
    )
    assert [(reject["offset"], reject["reason"][:9]) for reject in rejects] == [(3, "a new key"), (6, "the key h")]
    assert [message["prediction"] for message in predictions] == [None, None, None, None, "ok"]


def test_the_largest_outputs_fit_in_a_kafka_message():
    values = [orjson.dumps({"x": {}, "y": f"{label:03}" + "\x01" * 997}) for label in range(400)]
    predictions, events, _ = raw_run(Engine(0, Policy(probabilities=True, metrics_every=400)), values)
    assert 500_000 < len(events[-1]) < MAX_MESSAGE_BYTES
    assert 500_000 < len(predictions[-1]) < MAX_MESSAGE_BYTES


def test_metrics_score_the_published_predictions():
    predictions, events, _ = run(drifting_values(700), metrics_every=300, probabilities=True)
    window = [(message["prediction"], message["y"]) for message in predictions[300:600]]
    assert [(event["type"], event["n"], event["offset"]) for event in events] == [
        ("metrics", 300, 299),
        ("metrics", 600, 599),
    ]
    assert events[0]["abstention_rate"] == 1 / 300
    assert events[1]["accuracy"] == np.mean([prediction == y for prediction, y in window])
    for entry in events[1]["classes"]:
        assert entry["precision"] == np.mean([y == said for said, y in window if said == entry["label"]])
        assert entry["recall"] == np.mean([y == said for said, y in window if y == entry["label"]])
    best = predictions[-1]["probabilities"][0]
    assert (best["label"], round(best["probability"], 6)) == (
        predictions[-1]["prediction"],
        predictions[-1]["confidence"],
    )


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab.é", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab.", max_size=2), inner, max_size=3),
    max_leaves=6,
)
any_value = st.one_of(
    st.fixed_dictionaries({}, optional=dict.fromkeys(["x", "y", "id"], json_values)).map(json.dumps).map(str.encode),
    st.fixed_dictionaries({"x": json_values, "y": st.sampled_from([0, 1, True, "1"])}).map(json.dumps).map(str.encode),
    st.binary(max_size=12),
    st.just(GOOD),
    st.none(),
)


@settings(max_examples=200)
@given(st.lists(st.tuples(any_value, st.sampled_from([None, b"a", b"b"])), min_size=1, max_size=12))
def test_any_record_gets_one_answer_whatever_its_neighbours(records):
    values, keys = map(list, zip(*records, strict=True))
    together, apart, spared = (Engine(3, Policy(max_keys=2, metrics_every=2)) for _ in range(3))
    outputs = raw_run(together, values, keys)
    singly = [raw_run(apart, [value], [key], offset) for offset, (value, key) in enumerate(records)]
    assert outputs == [[message for single in singly for message in single[role]] for role in range(3)]
    answered, _, rejected = ([orjson.loads(message)["offset"] for message in messages] for messages in outputs)
    assert sorted(answered + rejected) == list(range(len(records)))
    for offset in answered:
        raw_run(spared, [values[offset]], [keys[offset]])
    assert state_of(together) == state_of(apart) == state_of(spared)


odd_bytes = st.binary(max_size=8) | st.sampled_from([b"", b"\xff" * 1001, b"\x01" * 1000, b"%s", b"sensor-*"])
extremes = st.sampled_from(
    [sign * size for sign in (1, -1) for size in (2**53 + 1, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1, 2**64, 10**30)]
    + [1e19, -1e19, 1e20, 1.7e308, -1.7e308, 5e-324, -0.0, "", "\0", "\U0010ffff" * 1000, "9999-12-31", True, None]
)
extreme_values = st.fixed_dictionaries(
    {}, optional={"x": st.fixed_dictionaries({"a": extremes, "b": extremes}), "y": extremes, "id": extremes}
).map(lambda message: json.dumps(message).encode())
odd_records = st.tuples(
    any_value
    | extreme_values
    | st.sampled_from([value for value, _ in BAD.values()] + [b'{"id": 1, "y": 1}', b'{"id": 1, "x": {}}']),
    st.none() | odd_bytes,
    st.sampled_from([-(2**63), -1, 0, 1, 1_700_000_000_000, 2**62, 2**63 - 1]),
)
ODD_ROUTES = [
    [],
    [{"features": ".", "id": ["@key", "id"], "label_on_expiry": 0, "positive": 1, "alert_rate": 0.5, "ignore": ["b*"]}],
    [{"model_per": "partition", "schema": {"a": "number", "b": "category", "0": "text"}, "label_value": True}],
]


@settings(max_examples=100)
@given(st.lists(odd_records, min_size=1, max_size=20), st.sampled_from(ODD_ROUTES), st.sampled_from([0, 10**10]))
def test_no_record_stops_the_engine_or_gives_too_large_a_message(records, routes, wait):
    values, keys, timestamps = map(list, zip(*records, strict=True))
    engine = Engine(0, Policy(learner="htnb", routes=routes, early_label_seconds=wait, probabilities=True))
    for start in 0, len(values):
        batch = RecordBatch.decode(engine.policy, range(start, start + len(values)), keys, values, timestamps)
        outputs = engine.process(batch, {"app": "100%d"}).outputs
        for output in outputs:
            assert all(
                len(value) <= MAX_MESSAGE_BYTES and orjson.loads(value)["app"] == "100%d" for value in output.values
            )
            assert all(len(key or b"") <= 1000 for key in output.keys)
        assert {*outputs.predictions.rows, *outputs.rejects.rows, *batch.content.label_only} == {*range(len(values))}
        engine = restored(engine)


def test_outputs_carry_their_inputs_time_if_it_has_one():
    outputs = answer(Engine(0, Policy(learner="htnb", metrics_every=2)), [GOOD, GOOD, b"", b""], None, [-1, 5, 0, 7])
    assert [[orjson.loads(value).get("timestamp") for value in output.values] for output in outputs] == [
        [None, 5],
        [5],
        [None, 7],
    ]


def test_engines_on_different_threads_can_share_a_small_cache():
    values, keys, shared = drifting_values(300), [b"%d" % (at % 6) for at in range(300)], ModelCache(100_000)

    def outputs(cache):
        engine = Engine(0, Policy(learner="htnb"), cache)
        found = [(raw_run(engine, values, keys), restored(engine).model_count) for _ in range(15)]
        engine.close()
        return found

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(outputs, [shared] * 4)) == [outputs(None)] * 4
    assert shared.nbytes == 0


@given(
    st.dictionaries(st.text(max_size=3), st.none() | st.floats(allow_infinity=False) | st.text(max_size=4), max_size=5)
)
def test_the_decoder_reads_what_pythons_json_writes(x):
    batch = decode([json.dumps({"x": x}).encode()], [None], Policy()).batch
    assert not batch.invalid and np.count_nonzero(batch.cells.features & WORD == 0) == len(x)
    for name, feature, found in zip(x, batch.cells.features.tolist(), batch.cells.values.tolist(), strict=False):
        assert (batch.names[feature & ~1], feature & 1) == (name, isinstance(x[name], str))
        if not isinstance(x[name], str):
            assert math.isnan(found) if x[name] is None or math.isnan(x[name]) else found == x[name]


@settings(max_examples=5)
@given(cuts=st.lists(st.integers(0, 9000), max_size=12), budget=st.sampled_from([0, 150_000]))
def test_outputs_depend_neither_on_batches_nor_on_which_models_are_live(cuts, budget):
    values = drifting_values(9000, family="sine", rows_per_concept=3000)
    keys = [b"%d" % key for key in np.random.default_rng(1).geometric(0.5, len(values))]
    engine = Engine(3, Policy(), ModelCache(budget))
    parts = [raw_run(engine, values[a:b], keys[a:b], a) for a, b in pairwise([0, *sorted(cuts), len(values)])]
    assert [sum(messages, []) for messages in zip(*parts, strict=True)] == raw_run(Engine(3, Policy()), values, keys)  # noqa: RUF017
    assert engine.models.cache.nbytes <= budget


def test_a_files_columns_give_the_same_batch_as_its_messages():
    (chunk,) = open_source("agr1-abrupt", limit=3000).chunks()
    columns, messages = (Input.of(form).parts[0].records.content.batch for form in (chunk, chunk.to_messages()))
    for found, expected in zip(columns.cells, messages.cells, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_keys_that_take_turns_do_not_push_each_other_out_but_idle_ones_make_way(monkeypatch):
    woken = []
    monkeypatch.setattr(cache, "unpack", lambda *given: woken.append(1) or snapshot.unpack(*given))
    engine = Engine(0, Policy())
    run([GOOD], engine=engine)
    engine = Engine(0, Policy(), ModelCache(80.5 * engine.models.cache.nbytes))

    def wakings(keys):
        woken.clear()
        run([GOOD] * len(keys), [b"%d" % key for key in keys], engine)
        return len(woken)

    assert [wakings(range(100)) for _ in range(4)] == [0, 20, 20, 20]
    assert [wakings(range(200, 260)) for _ in range(4)] == [0, 60, 0, 0]


@pytest.mark.slow
def test_the_warm_up_reaches_every_kernel():
    program = """
import sys
from numba.core.dispatcher import Dispatcher
from driftwell.pipeline.engine.warm_up import warm_up
from driftwell.models import LEARNERS
warm_up(LEARNERS, len)
modules = [module for name, module in sys.modules.items() if name.startswith("driftwell")]
found = {value for module in modules for value in vars(module).values()
         if isinstance(value, Dispatcher) and not value.targetoptions.get("no_cpython_wrapper")}
print(len(found) > 8, [kernel.__name__ for kernel in found if not kernel.signatures])"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "True []"


route_options = st.fixed_dictionaries(
    {},
    optional={
        "keys": st.just("[ab]"),
        "model_per": st.just("partition"),
        "learner": st.sampled_from(["cdcms", "htnb"]),
        "features": st.sampled_from([".", ["x.amount", "x.card"]]),
        "id": st.just(["ref", "id"]),
        "ignore": st.just(["*note"]),
        "schema": st.just({"code": "category"}),
        "label_only": st.booleans(),
        "label_value": st.just(1),
        "label_on_expiry": st.just(0),
        "missing_labels": st.just([5]),
        "threshold": st.just(0.3),
        "alert_rate": st.just(0.2),
        "explain": st.just(2),
    },
)


@settings(max_examples=30)
@given(route_options, st.integers(0, 2**32), st.lists(st.integers(0, 500), min_size=3, max_size=8))
def test_outputs_do_not_depend_on_batches_under_any_route_options(route, seed, cuts):
    rng = np.random.default_rng(seed)
    records = []
    for row in range(500):
        card, code, kind, key = rng.integers([30, 4, 4, 3]).tolist()
        x = {"amount": round(rng.random(), 2), "card": f"c{card}", "code": code, "note": f"item {card % 4} sold"}
        late_label = {"id": row - card, "y": card % 6}
        message = [{"id": row, "x": x}, {"id": row, "x": x}, {"x": x, "y": card % 6}, late_label][kind]
        records.append((message, [b"a", b"b", b"c"][key], row))
    positive = {"positive": 1} if route.keys() & {"threshold", "alert_rate"} else {}
    policy = {"learner": "auto", "hold_seconds": 40, "probabilities": True, "metrics_every": 20, "answers_every": 50}
    expected = outputs_of(new_engine(route | positive, **policy), records)
    assert outputs_of(new_engine(route | positive, **policy), records, cuts, restart=True) == expected
