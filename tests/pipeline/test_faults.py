"""After each fault the outputs equal an uninterrupted run's, or the worker stops and says what to do."""

import time

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from driftwell.models.core import snapshot
from driftwell.pipeline.engine import CheckpointStore, Engine, Policy
from driftwell.pipeline.kafka.broker import LocalBroker
from tests.chaos import SETTINGS, Chaos
from tests.doomed_worker import STEPS
from tests.rig import App, drifting_values, wait_for

VALUES = drifting_values(24_000)


@pytest.fixture
def chaos(new_app):
    with new_app(**SETTINGS) as app:
        yield Chaos(app, None, seed=1)


@pytest.mark.chaos
def test_workers_that_join_leave_die_and_freeze(chaos):
    with chaos:
        for fault in "join", "leave", "join", "kill", "freeze":
            chaos.strike(fault)
        chaos.strike("freeze_in_a_commit", "after the chunks")
        chaos.strike("hang_in_a_commit")


@pytest.mark.chaos
def test_a_kill_at_each_step_of_a_checkpoint_and_a_commit(chaos):
    with chaos:
        for step in STEPS:
            chaos.strike("kill_in_a_commit", step)


@pytest.mark.smoke
@pytest.mark.chaos
@pytest.mark.parametrize(
    "faults", [[("join",), ("leave",)], [("kill_in_a_commit", "after the offset")]], ids=["rebalance", "kill"]
)
def test_one_rebalance_or_one_kill_inside_a_commit(chaos, faults):
    with chaos:
        chaos.strike_together(faults)


@pytest.mark.kafka
@pytest.mark.chaos
def test_the_broker_killed_for_30_seconds_during_a_rebalance(tmp_path):
    with (
        LocalBroker(tmp_path) as broker,
        App(broker.address, tmp_path, **SETTINGS) as app,
        Chaos(app, broker, seed=1) as chaos,
    ):
        chaos.strike("kill_the_broker", 30)
    assert all(len(worker.log.splitlines()) < 100 for worker in chaos.workers)


def run_over(app, values, end="terminate", **changes):
    """A worker that answers these values and then ends."""
    app.send(values)
    worker = app.worker(**changes).ready()
    app.catch_up()
    getattr(worker, end)()
    return worker


def killed_ahead_of_its_checkpoint(app):
    run_over(app, VALUES[:8000])
    run_over(app, VALUES[8000:12_000], "kill", checkpoint_work_seconds=999)


def test_a_partition_taken_again_by_the_same_worker_after_several_checkpoints(new_app):
    with new_app(checkpoint_work_seconds=0.001) as app:
        worker = app.worker().ready()
        for round_number in range(2):
            for part in range(4):
                app.send(VALUES[(4 * round_number + part) * 2000 :][:2000])
                app.catch_up()
            with app.writer() as writer:
                writer.fence()  # as a woken worker would
        app.send(VALUES[16_000:])
        app.catch_up()
        assert worker.log.count("Partition 0: took 2 models") == 2
        app.assert_exact()


def test_a_restart_with_changed_settings_replays_under_the_old_ones(app):
    run_over(app, VALUES[:8000])
    app.worker(checkpoint_work_seconds=999).ready()
    app.send(VALUES[8000:12_000], keys=6)  # two new keys, which only the replay will create again
    app.catch_up()
    app.workers[-1].kill()
    switched_at, changes = app.ends(), {"learner": "htnb", "metrics_every": 70, "probabilities": True}

    app.send(VALUES[12_000:16_000], keys=8)
    worker = app.worker(**changes)
    app.catch_up()
    worker.kill()
    assert "with 2000 offsets to replay" in worker.log
    assert "new learner and metrics_every and probabilities from offset 6000" in worker.log
    run_over(app, VALUES[16_000:], **changes)
    app.assert_exact(switch=(Policy(**changes), switched_at))


def test_a_compacted_changelog_holds_little_more_than_one_checkpoint(new_app):
    with new_app(partitions=1, checkpoint_work_seconds=0.001) as app:
        worker, models = app.worker().ready(), app.settings.changelog("models")
        app.set_changelogs({"segment.ms": "100", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "0"})
        for part in range(20):
            app.send(VALUES[part * 1000 :][:1000])
            app.catch_up()
            time.sleep(0.15)
        worker.terminate()
        wait_for(lambda: len(app.records(models)) < app.ends(models)[0] / 5)
        run_over(app, VALUES[20_000:])
        app.assert_exact()


def test_an_idle_worker_keeps_its_partitions_and_outlives_the_inputs_retention(new_app):
    with new_app(checkpoint_seconds=2) as app:
        worker, producer = app.worker().ready(), app.producer(transactional_id=f"{app.name}-input")
        producer.init_transactions(30)
        producer.begin_transaction()
        app.send(VALUES[:4000], producer=producer)
        producer.commit_transaction(30)
        app.catch_up()
        time.sleep(2 * app.settings.session_timeout_seconds)
        app.assert_exact()
        assert worker.log.count("Ready") == 1
        worker.kill()
        app.forget_input(app.ends())
        assert "took 2 models at offset 2001, with 0 offsets" in run_over(app, VALUES[4000:5000]).log


def last_counts(app):
    """How many rows each partition's last model has learnt."""
    return list(
        {event["partition"]: event["n"] for event in app.messages("events") if event["type"] == "metrics"}.values()
    )


def test_input_lost_to_retention_stops_the_worker_until_it_is_skipped(app):
    killed_ahead_of_its_checkpoint(app)
    app.forget_input([5000, 0])
    assert "from offset 4000 on, which the topic no longer has" in app.worker().error()
    assert "--skip-lost" in app.run("repair").stderr
    assert app.run("repair", "--skip-lost").stdout.startswith(
        "partition 0: its models never learn offsets 4000 to 5999"
    )
    run_over(app, VALUES[12_000:16_000])
    assert sorted(message["offset"] for message in app.messages("predictions")) == sorted([*range(8000)] * 2)
    assert sorted(last_counts(app)) == [3000, 4000]


def test_more_partitions_stop_a_running_and_a_starting_worker_and_a_new_app_can_take_over(app, new_app):
    app.send(VALUES[:1000])
    worker = app.worker()
    app.catch_up()
    app.admin.create_partitions([NewPartitions(app.examples, 3)])[app.examples].result()
    wait_for(lambda: app.cluster.partition_count(app.examples) == 3)
    (producer := app.producer()).produce(app.examples, VALUES[0], b"key-0", 1)  # its model is in partition 0
    producer.flush()
    for line in worker.error(), app.worker().error():
        assert "has 3 partitions but the models were built on 2" in line
        assert "--app NEW_NAME" in line
    assert len(app.messages("predictions")) == 1000
    with new_app(examples_topic=app.examples) as successor:
        run_over(successor, VALUES[1000:2000])
        assert successor.assert_exact()["predictions"] == 2001


def lose_a_chunk(app, monkeypatch):
    topic = app.settings.changelog("windows")
    producer = app.producer()
    for record in app.records(topic, 0):
        producer.produce(topic, None, record.key(), 0)
    producer.flush()
    return "is missing or damaged"


def write_a_newer_format(app, monkeypatch):
    monkeypatch.setattr(snapshot, "FORMAT", snapshot.FORMAT + 1)
    with app.writer() as writer:
        offset = writer.fence().offset
        checkpoint = CheckpointStore(0, []).save(Engine(0, Policy()), offset)
        writer.commit(offset, checkpoint.digest, checkpoint=checkpoint)
    monkeypatch.undo()
    return f"format {snapshot.FORMAT + 1}, from a newer Driftwell"


@pytest.mark.parametrize("spoil", [lose_a_chunk, write_a_newer_format])
def test_an_unreadable_checkpoint_stops_the_worker_until_it_is_given_up(app, spoil, monkeypatch):
    run_over(app, VALUES[:8000])
    cause = spoil(app, monkeypatch)
    for line in app.worker().error(), app.run("repair").stderr:
        assert cause in line
        assert "--forget-models" in line
    assert app.run("repair", "--forget-models").stdout.startswith(
        "partition 0: forgot its models; goes on at offset 4000"
    )
    run_over(app, VALUES[8000:12_000])
    assert sorted(last_counts(app)) == [1000, 3000]
    assert len(app.messages("predictions")) == 12_000


def delete_the_group(app):
    return app.admin.delete_consumer_groups([app.name]), "offset is gone"


def rewind_the_group(app):
    offsets = ConsumerGroupTopicPartitions(app.name, [TopicPartition(app.examples, 0, 10)])
    return app.admin.alter_consumer_group_offsets([offsets]), "was moved by another tool"


@pytest.mark.parametrize("meddle", [delete_the_group, rewind_the_group])
def test_a_lost_or_moved_offset_stops_the_worker_and_repair_restores_it_exactly(app, meddle):
    killed_ahead_of_its_checkpoint(app)
    wait_for(lambda: not app.admin.describe_consumer_groups([app.name])[app.name].result().members)
    answers, cause = meddle(app)
    answers[app.name].result()
    assert cause in app.worker().error()
    assert app.run("repair").stdout.startswith("partition 0: goes on at offset 6000")
    assert app.run("repair").stdout == "Nothing needed repair.\n"
    run_over(app, VALUES[12_000:])
    app.assert_exact()


def test_repair_does_not_take_another_apps_outputs_for_answers(new_app):
    """As after a move to fewer partitions, where the new app writes to the old one's output topics."""
    with new_app(learner="htnb") as old:
        run_over(old, VALUES[:4000])
        with new_app(learner="htnb", predictions_topic=old.settings.topic("predictions")) as new:
            run_over(new, VALUES[:1000])
            run_over(old, VALUES[4000:5000])
            new.admin.delete_consumer_groups([new.name])[new.name].result()
            assert new.run("repair").stdout.startswith("partition 0: goes on at offset 500\n")
