"""`driftwell models`, and `evaluate --save`."""

import io
import threading
import zipfile
from itertools import cycle, islice

import orjson
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from driftwell.models import DriftwellError, Learner
from driftwell.models.core import archive
from driftwell.pipeline.cli.handlers import models as managing
from driftwell.pipeline.cli.handlers.evaluate import OutputFiles, evaluate_all
from driftwell.pipeline.engine import ModelEntry
from driftwell.pipeline.engine.key_model import KeyModel
from driftwell.pipeline.evaluation.backtest import Backtest
from driftwell.pipeline.management.files import Bundle, Partition, read_file, write_bundle
from driftwell.pipeline.management.placing import Placement, hashed_partition
from tests.engines import learner_of, new_engine, outputs_of
from tests.rig import drifting_values, wait_for
from tests.samples import fingerprint

VALUES = drifting_values(12_000, rows_per_concept=12_000)


def listed(app):
    return {model["key"]: model for model in map(orjson.loads, app.run("models", "list", "--json").stdout.splitlines())}


def offset_of(result):
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split("offset ")[1].split()[0])


@pytest.mark.chaos
def test_import_and_reset_stay_exact_under_load_and_through_a_kill(new_app, tmp_path, monkeypatch):
    saved = tmp_path / "history.model"
    routes = [{"keys": "key-[03]", "start_from": str(saved)}]
    with new_app(learner="htnb", routes=routes, checkpoint_work_seconds=999) as app:
        assert app.run("evaluate", "agr1-abrupt", "--learner=htnb", "--limit=5000", "--save", saved).returncode == 0
        worker = app.worker()
        stop, producer, values = threading.Event(), app.producer(), cycle(VALUES)

        def load():
            while not stop.wait(0.02):
                app.send(islice(values, 20), producer=producer)

        (loader := threading.Thread(target=load, daemon=True)).start()
        wait_for(lambda: min(app.committed()) > 100)
        monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))  # and then no answer at all
        with pytest.raises(DriftwellError, match="nothing was changed"):
            managing.import_file(app.settings, saved, "key-1", None, yes=False)
        with pytest.raises(DriftwellError, match="nothing was changed"):
            managing.reset(app.settings, "key-1", None, yes=False)
        imported_at = offset_of(app.run("models", "import", saved, "--key", "key-1", answer="y\n"))
        wait_for(lambda: app.committed()[1] > imported_at + 200)
        worker.kill()
        with app.writer() as writer:
            position = TopicPartition(app.examples, 0, writer.fence().offset + 1)
            writer.sink._producer.begin_transaction()  # as a kill in the middle of a commit leaves it
            writer.sink._send_offsets([position])

        # With the app stopped ahead of its checkpoint, so that a replay has to come before the reset.
        reset_at = offset_of(app.run("models", "reset", "key-0", "--yes"))
        assert reset_at == app.committed()[0]
        assert sorted(listed(app)) == ["key-1", "key-2", "key-3"]
        worker = app.worker()
        wait_for(lambda: app.committed()[0] > reset_at)
        stop.set()
        loader.join()
        app.catch_up()
        edits = [
            (1, imported_at, {b"key-1": ModelEntry(KeyModel(Learner.load(saved)))}),
            (0, reset_at, {b"key-0": None}),
        ]
        app.assert_exact(edits=edits)

        # What is exported is the model as it is now, not as of its checkpoint.
        assert app.run("models", "export", "key-1", "-o", tmp_path / "now").returncode == 0
        model, xs = Learner.load(tmp_path / "now"), [orjson.loads(value)["x"] for value in VALUES[:300]]
        assert model.n_learnt == 5000 + sum(
            record.key() == b"key-1" and record.offset() >= imported_at for record in app.records(app.examples, 1)
        )
        for x in xs:
            producer.produce(app.examples, orjson.dumps({"x": x}), b"key-1", 1)
        producer.flush()
        app.catch_up()
        answers = [orjson.loads(record.value()) for record in app.records(app.settings.topic("predictions"), 1)]
        assert [answer["prediction"] for answer in answers[-300:]] == model.predict(xs).tolist()
        shown = orjson.loads(app.run("models", "show", "key-1").stdout)
        assert (shown["learner"], shown["n"], "salary" in shown["numeric"]) == ("htnb", model.n_learnt, True)


def test_export_and_import_of_all_keys_change_the_partition_count(new_app, tmp_path, capsys):
    keys, file = [b"shop-%d" % number for number in range(12)] + [b"\x1b[2J"], tmp_path / "all"

    def send(app, messages):
        producer = app.producer(partitioner="murmur2_random")
        for number, message in enumerate(messages):
            producer.produce(app.examples, orjson.dumps(message), keys[number % len(keys)])
        producer.flush()

    rows = [*map(orjson.loads, VALUES[:1300])]
    with new_app(learner="htnb") as old:
        send(old, rows[:650] + [{"id": number, "x": row["x"]} for number, row in enumerate(rows[650:])])
        worker = old.worker()
        old.catch_up()
        worker.terminate()
        old.admin.create_partitions([NewPartitions(old.examples, 5)])[old.examples].result()
        wait_for(lambda: old.cluster.partition_count(old.examples) == 5)
        send(old, [{"id": number, "y": row["y"]} for number, row in enumerate(rows[650:])])
        assert old.run("models", "export", "--all", "-o", file).stdout.startswith("Wrote 13 models and 650 held rows")

    with new_app(learner="htnb", examples_topic=old.examples) as new:
        assert new.run("models", "import", file).stdout == "Imported 13 models into 5 partitions\n"
        new.worker()
        new.catch_up()
        assert (new.messages("predictions"), new.messages("rejects")) == ([], [])
        managing.list_models(new.settings, as_json=False)
        table = capsys.readouterr().out
        assert "\x1b" not in table
        assert [line.split()[1:4] for line in table.splitlines()[1:]] == [
            [str(hashed_partition(key, 5)), "htnb", "100"] for key in sorted(keys)
        ]
        managing.export_model(new.settings, "shop-0", None, file)
        own = rows[:: len(keys)]
        late = [{"id": at, name: row[name]} for name in "xy" for at, row in enumerate(own[50:])]
        outputs_of(unmoved := new_engine(), own[:50] + late)
        assert fingerprint(Learner.load(file)) == fingerprint(learner_of(unmoved))
        with pytest.raises(DriftwellError, match="has no model absent"):
            managing.reset(new.settings, "absent", None, True)


def test_a_reset_takes_a_pattern_and_keys_that_have_only_held_rows(new_app, tmp_path, capsys):
    engine = new_engine()
    rows = [(VALUES[0], key) for key in (b"shop-1", b"shop-2", b"shop-[", b"other")]
    outputs_of(engine, [*rows, ({"id": 1, "x": [1]}, b"shop-3"), ({"id": 1, "x": [1]}, b"other")])
    write_bundle(Bundle(None, [Partition(engine.models, engine.join)]), file := tmp_path / "all")
    with new_app(learner="htnb") as app:
        managing.import_file(app.settings, file, None, None, True)
        managing.reset(app.settings, "shop-[", None, True)
        assert "Reset 1 of" in capsys.readouterr().out
        managing.reset(app.settings, "shop-*", None, True)
        managing.export_all(app.settings, file)
        assert "Wrote 1 models and 1 held rows" in capsys.readouterr().out


def test_evaluate_saves_each_keys_model(tmp_path):
    (tmp_path / "rows.jsonl").write_text("".join(f'{{"key": "{key}", "x": [1], "y": 1}}\n' for key in "aba"))
    files, options = OutputFiles(save=tmp_path / "all"), {"labels": None}
    evaluate_all([str(tmp_path / "rows.jsonl")], options, Backtest(None, ["htnb"], {}), files, as_json=True)
    models = Placement(read_file(files.save), 7, new_engine().policy).models
    assert [models[hashed_partition(key, 7)][key].live().learner.n_learnt for key in (b"a", b"b")] == [2, 1]


def test_no_example_can_wipe_or_replace_a_model():
    engine = new_engine()
    outputs_of(engine, VALUES[:50])
    before = fingerprint(learner_of(engine))
    commands = [{"type": "reset"}, {"reset": True, "key": "k"}, {"edits": [["k", None]]}, b"", b"null"]
    assert len(outputs_of(engine, commands)[2]) == len(commands)
    assert fingerprint(learner_of(engine)) == before


def test_a_truncated_or_foreign_file_is_refused_before_the_broker_is_asked(tmp_path):
    engine, path = new_engine(), tmp_path / "file"
    outputs_of(engine, VALUES[:50])
    contents = [b"", b"a,b\n1,2\n"]
    for write in (
        learner_of(engine).save,
        lambda path: write_bundle(Bundle("t", [Partition(engine.models)]), path),
    ):
        write(path)
        assert read_file(path)
        whole = path.read_bytes()
        contents += [whole[:-30], whole[:200], whole[:300] + b"?" + whole[301:]]
    for value in [1, 2], {"topic": "t", "partitions": [{"models": [["k", []]]}]}:
        archive.write(value, path)
        contents.append(path.read_bytes())
    with zipfile.ZipFile(other := io.BytesIO(), "w") as foreign:
        foreign.writestr("data.pkl", "")
    for content in [*contents, other.getvalue()]:
        path.write_bytes(content)
        with pytest.raises(DriftwellError, match="cannot load"):
            managing.import_file(None, path, "k", None, True)


def test_each_new_partition_gets_a_shared_model_and_keys_that_were_hashed_otherwise_are_counted():
    engine = new_engine()
    outputs_of(engine, [(VALUES[0], key) for key in (None, b"a", b"b", b"c", b"d")])
    bundle = Bundle("t", [Partition(engine.models), Partition({})])
    placement = Placement(bundle, 3, engine.policy)
    assert [None in models for models in placement.models] == [True, False, True]
    assert placement.misplaced == sum(hashed_partition(key, 2) for key in engine.models if key) > 0
    assert Placement(bundle, 2, engine.policy).models == [engine.models, {}]


def test_a_running_worker_logs_an_edit_by_name_and_not_as_a_warning(new_app):
    with new_app(learner="htnb", partitions=1) as app:
        worker = app.worker().ready()
        managing.erase(app.settings, "card", "c1", yes=True)
        app.send([b'{"x": {"card": "c2"}, "y": 1}'], keys=1)
        app.catch_up()
    assert "INFO Partition 0: erasure of a value of 'card' at offset 0" in worker.log
    assert "WARNING" not in worker.log
