"""Real workers on Apache Kafka, with nothing going wrong."""

import asyncio
import os
import signal
import subprocess
import time
from compression import zstd
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import orjson
import psutil
import pytest
from aiokafka.partitioner import murmur2
from confluent_kafka.admin import NewTopic

from driftwell.models import LEARNERS
from driftwell.models.core.snapshot import unpack
from driftwell.pipeline.engine import CheckpointStore
from driftwell.pipeline.kafka.broker import free_port
from driftwell.pipeline.partition import CommittedOffset
from driftwell.pipeline.partition.writer import read_changelogs
from driftwell.pipeline.worker.app import Worker
from driftwell.pipeline.worker.monitor import Monitor
from tests.rig import AN_HOUR_AGO, DRIFTWELL, drifting_values, wait_for
from tests.shared_data import DATA, needs_data


def test_the_topics_equal_evaluates_files_across_a_restart(app, tmp_path):
    rows = tmp_path / "rows.jsonl"
    app.run("generate", "sine1-abrupt", "-o", rows)
    app.run("evaluate", rows, "--predictions", tmp_path / "predictions", "--events", tmp_path / "events")
    lines = rows.read_text().splitlines(keepends=True)
    for name, part in ("first.jsonl", lines[:31_000]), ("second.jsonl", lines[31_000:]):
        (tmp_path / name).write_text("".join(part))
        assert app.run("replay", tmp_path / name, "--key", "sine").stdout.startswith(f"Sent {len(part):,} rows")
        worker = app.worker()
        app.catch_up()
        worker.terminate()
    assert "took 1 models at offset 31000, with 0 offsets to replay" in worker.log

    for role in "predictions", "events":
        found = [
            orjson.loads(line) for line in app.run("tail", role, "--from-start", "--no-follow").stdout.splitlines()
        ]
        expected = [orjson.loads(line) for line in (tmp_path / role).read_text().splitlines()]
        origin = {"key": "sine", "app": app.name, "topic": app.examples, "partition": found[0]["partition"]}
        assert [message | {"timestamp": None} for message in found] == [
            message | origin | {"timestamp": None} for message in expected
        ]
    assert 0 < len(app.run("tail", "predictions", "--no-follow").stdout.splitlines()) <= 20


@pytest.mark.smoke
def test_bad_records_go_to_the_rejects_and_outputs_keep_keys_and_timestamps(app):
    producer, (good,) = app.producer(message_max_bytes=5_000_000, compression_type="zstd"), drifting_values(1)
    records = [
        (b"k", None),
        (b"k", b""),
        (None, b"\xff"),
        (b"k", b"\x01" * 3_000_000),
        (b"k" * 900_000, good),
        (None, good),
    ]
    for offset, (key, value) in enumerate(records):
        producer.produce(app.examples, value, key, 1, timestamp=AN_HOUR_AGO + offset)
    producer.flush()
    app.worker()
    app.catch_up()
    rejects, (prediction,) = (app.records(app.settings.topic(role)) for role in ("rejects", "predictions"))
    assert [(record.key(), orjson.loads(record.value())["timestamp"] % 10) for record in rejects] == [
        (b"k", 0),
        (b"k", 1),
        (None, 2),
        (b"k", 3),
        (None, 4),
    ]
    assert "3,000,000 bytes" in orjson.loads(rejects[3].value())["reason"]
    assert (prediction.key(), orjson.loads(prediction.value())["timestamp"]) == (None, AN_HOUR_AGO + 5)


@pytest.mark.smoke
def test_faust_recovers_the_state_into_the_three_tables(app):
    app.send(drifting_values(20_000), keys=1)
    worker = app.worker()
    app.catch_up()
    worker.terminate()

    async def recover():
        reader = Worker(app.cluster, app.create_topics(), pytest.fail, Monitor(app.settings))
        reader.stopping = True  # so it takes no partition
        await asyncio.wait_for(reader.app.start(), 60)
        tables = {name: dict(table.items()) for name, table in reader.app.tables.items()}
        chunks = reader.tables.chunks(0)
        await reader.app.stop()
        return tables, chunks

    tables, chunks = asyncio.run(recover())
    store = CheckpointStore(0, chunks)
    # A stopping worker waits for its tombstones, so no superseded checkpoint is left, whole or in part.
    assert store.manifests() == [CommittedOffset.of(*app.cluster.last_offsets([(app.examples, 0)])).checkpoint]
    learner = store.load(*store.manifests())[0].models[b"key-0"].live().learner
    data = {key.split(b"/")[1].decode(): value for table in tables.values() for key, value in table.items()}
    kinds = {
        name: {type(unpack(key.split(b"/")[1].decode(), data.get)).__name__ for key in table}
        for name, table in tables.items()
    }
    assert ("KeyModel" in kinds["models"], kinds["memory"]) == (True, {"Booster"})
    assert kinds["windows"] >= {"Window", "Page", "InputDrift"}
    assert learner.n_learnt == 20_000
    assert len(tables["memory"]) > len(learner.repository.boosters) > 2


def test_routes_give_each_key_its_learner_and_every_learner_resumes_exactly(new_app):
    routes = [{"keys": f"key-{index}", "learner": name} for index, name in enumerate(LEARNERS)]
    with new_app(routes=routes) as app:
        values = drifting_values(3000 * len(routes), family="sine", rows_per_concept=1000 * len(routes))
        for part in values[: len(values) // 2], values[len(values) // 2 :]:
            app.send(part, keys=len(routes))
            worker = app.worker()
            app.catch_up()
            worker.terminate()
        app.assert_exact()
        stored = {}
        for partition in range(app.partitions):
            chunks = read_changelogs(app.settings, partition)
            store = CheckpointStore(partition, chunks)
            slots = max(map(store.load, store.manifests()), key=lambda loaded: loaded[1])[0].models
            stored |= {key.decode(): slot for key, slot in slots.items()}
        assert [type(stored[route["keys"]].live().learner) for route in routes] == list(LEARNERS.values())
        assert "memory" in {blob.table for blob in stored[f"key-{list(LEARNERS).index('droplets')}"].blobs}


@pytest.mark.smoke
def test_every_codec_and_aborted_transactions(app):
    values = drifting_values(12_000)
    app.worker()
    for index, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        app.send(values[index * 1000 :][:1000], producer=app.producer(compression_type=codec))
    producer = app.producer(transactional_id=f"{app.name}-input")
    producer.init_transactions(30)
    for index in range(7):
        producer.begin_transaction()
        app.send(values[5000 + index * 1000 :][:1000], producer=producer)
        producer.commit_transaction(30) if index % 2 else producer.abort_transaction(30)
    app.catch_up()  # which means past the last marker, too
    assert app.assert_exact()["predictions"] == 8000


def process_with_restart(app, values, restart_offset):
    for part in values[:restart_offset], values[restart_offset:]:
        app.send(part, keys=1)
        worker = app.worker()
        app.catch_up()
        worker.terminate()
    assert f"took 1 models at offset {restart_offset}, with 0 offsets to replay" in worker.log


def test_a_blob_of_50_mb_survives_a_restart(new_app):
    with new_app(partitions=1, learner="htnb", parameters={"max_bytes": 2**28}) as app:
        table = np.random.default_rng(1).random((3300, 1100))
        values = [orjson.dumps({"x": x, "y": row % 1000}) for row, x in enumerate(table.tolist())]
        process_with_restart(app, values, restart_offset=3000)
        store = CheckpointStore(0, read_changelogs(app.settings, 0))
        engine, _ = store.load(*store.manifests())
        assert max(len(zstd.decompress(blob.data)) for blob in engine.models[b"key-0"].blobs) > 50e6
        app.assert_exact()


def test_a_model_of_50_mb_survives_a_restart(new_app):
    with new_app(partitions=1, parameters={"max_bytes": 2**30}) as app:
        table = np.random.default_rng(1).random((4300, 1600))
        values = [orjson.dumps({"x": x, "y": x[0] > 0.5}) for x in table.tolist()]
        process_with_restart(app, values, restart_offset=4000)
        assert max(event.get("model_bytes", 0) for event in app.messages("events")) > 50e6
        app.assert_exact()


def test_the_probes_answer_and_the_tables_are_not_served(app):
    app.worker(http_port=(port := free_port())).ready()
    assert urlopen(f"http://127.0.0.1:{port}/healthz").status == 200
    assert urlopen(f"http://127.0.0.1:{port}/readyz").status == 200
    with pytest.raises(HTTPError, match="404"):
        urlopen(f"http://127.0.0.1:{port}/table/")
    listening = [
        link.laddr.ip
        for link in psutil.Process(app.workers[0].process.pid).net_connections()
        if link.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("topic", "config", "advice"),
    [
        ("input", {"cleanup.policy": "compact"}, "set cleanup.policy=delete"),
        ("{app}-memory-changelog", {}, "set cleanup.policy=compact"),
        ("{app}.rejects", {"max.message.bytes": "1000"}, "needs max.message.bytes"),
    ],
)
def test_an_unfit_topic_is_refused(app, topic, config, advice):
    topic = topic.format(app=app.name)
    app.admin.create_topics([NewTopic(topic, 2, config=config)])[topic].result()
    assert advice in app.worker(**({"examples_topic": topic} if topic == "input" else {})).error()


def test_replay_deals_rows_to_keys_as_javas_clients_would_and_keeps_to_its_rate(new_app):
    with new_app() as first:  # its records have no time of their own, so the broker notes when they came
        examples = first.create_topic("timed", 12, {"message.timestamp.type": "LogAppendTime"})
    with new_app(examples_topic=examples) as app:
        assert app.run("replay", "sea1-abrupt", "--keys", 3, "--limit", 300, "--rate", 300).returncode == 0
        records = app.records(app.examples)
        assert sorted(record.key() for record in records) == [b"sea1-abrupt-%d" % (row // 100) for row in range(300)]
        assert all(record.partition() == (murmur2(record.key()) & 0x7FFFFFFF) % 12 for record in records)
        assert len({record.timestamp() for record in records}) > 20


def test_replay_names_a_row_that_is_too_large_and_sends_those_before(app, tmp_path):
    (tmp_path / "rows.jsonl").write_bytes(
        b"\n".join([*drifting_values(2), orjson.dumps({"x": {"a": "a" * 1_020_000}})])
    )
    assert app.run("replay", tmp_path / "rows.jsonl").stderr.startswith("error: row 3: ")
    assert sum(app.ends()) == 2


def demo(*arguments, **options):
    return subprocess.Popen(
        [*DRIFTWELL, "demo", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def parse_demo_summary(printed):
    """The demo's closing table, by row title and then by learner."""
    lines = [line.split() for line in printed.splitlines() if line.strip()]
    header_index = max(index for index, words in enumerate(lines) if words == ["auto", "cdcms", "droplets"])
    header = lines[header_index]
    rows = lines[header_index + 1 :]
    return {" ".join(words[:-3]): dict(zip(header, words[-3:], strict=True)) for words in rows}


@pytest.mark.kafka
def test_the_demo_shows_accuracy_drift_and_recurrence():
    printed = (process := demo("--rate", 100_000)).communicate(timeout=240)[0]
    assert process.returncode == 0, printed
    text = " ".join(printed.split())
    for learner in "auto", "cdcms":
        assert f"{learner} recurrence concept 0 is back" in text
    assert "droplets drift" in text
    assert "over the last 1,000 rows" in text
    summary = parse_demo_summary(printed)
    assert summary["predictions"] == {"auto": "72,000", "cdcms": "72,000", "droplets": "72,000"}
    assert (summary["drifts"]["auto"], summary["drifts"]["cdcms"]) == ("5", "5")


@pytest.mark.kafka
@needs_data
@pytest.mark.parametrize("name", ["kddcup.data_10_percent.gz", "powersupply.csv.gz", "electricity.arff.gz"])
def test_the_demo_runs_on_a_real_log(name):
    printed = demo(DATA / "real" / name, "--limit", 25_000).communicate(timeout=240)[0]
    summary = parse_demo_summary(printed)
    assert set(summary["predictions"].values()) == {"25,000"}, printed
    assert set(summary["rejects"].values()) == {"0"}, printed


@pytest.mark.kafka
@pytest.mark.parametrize(
    ("moment", "to_all"), [("Starting Apache Kafka", True), ("First prediction", True), ("First prediction", False)]
)
def test_ctrl_c_leaves_no_process_and_no_file_behind(moment, to_all, tmp_path):
    process = demo(
        start_new_session=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert any(moment in line for line in process.stdout)
    children = wait_for(psutil.Process(process.pid).children)
    time.sleep(0.2)
    (os.killpg if to_all else os.kill)(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[0]
    assert not [child for child in children if child.is_running()]
    assert not list(tmp_path.glob("driftwell-*"))
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
