"""Driving an engine with no broker."""

from itertools import pairwise

import orjson

from driftwell.pipeline.engine import CheckpointStore, Engine, Policy, RecordBatch

START = 1_700_000_000  # the time, in seconds, from which these records count theirs


def new_engine(route=None, **policy):
    return Engine(0, Policy(**{"learner": "htnb", "routes": [route] if route else []} | policy))


def restored(engine):
    checkpoint = CheckpointStore(0, []).save(engine, 0)
    return CheckpointStore(0, checkpoint.writes).load(checkpoint.digest)[0]


def answer(engine, values, keys=None, timestamps=None, start=0):
    """An engine's three outputs for one batch."""
    offsets, keys = range(start, start + len(values)), keys or [b"k"] * len(values)
    return engine.process(
        RecordBatch.decode(engine.policy, offsets, keys, values, timestamps or [0] * len(keys))
    ).outputs


def outputs_of(engine, records, cuts=(), restart=False):
    """The predictions, events and rejects, each with its `key` and `time`.

    A record is a message, or a message with its key and then its time in seconds.
    """
    records = [(*record, 0)[:3] if isinstance(record, tuple) else (record, b"k", 0) for record in records]
    found = [], [], []
    for start, end in pairwise(sorted({0, *(cut for cut in cuts if cut < len(records)), len(records)})):
        values, keys, seconds = map(list, zip(*records[start:end], strict=True))
        values = [value if isinstance(value, bytes) else orjson.dumps(value) for value in values]
        outputs = answer(engine, values, keys, [round(1000 * (START + second)) for second in seconds], start)
        for messages, output in zip(found, outputs, strict=True):
            for message, key in zip(map(orjson.loads, output.values), output.keys, strict=True):
                messages.append(message | {"key": key, "time": message["timestamp"] / 1000 - START})
        engine = restored(engine) if restart else engine
    return found


def causes(events):
    return [event["cause"] for event in events if event["type"] == "warning"]


def learner_of(engine, key=b"k"):
    return engine.models[key].live().learner
