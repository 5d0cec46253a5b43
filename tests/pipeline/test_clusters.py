"""A first start, with no topic made by hand, on the kinds of cluster that people run."""

from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError, KafkaException

from driftwell.pipeline.kafka.cluster import Cluster, despite_a_silent_broker
from driftwell.pipeline.kafka.topics import ensure_all
from driftwell.pipeline.settings import Settings
from tests.brokers import Kafka28, ManagedKafka, ThreeBrokers
from tests.chaos import LATE_LABEL_SETTINGS, ClusterChaos
from tests.rig import App, drifting_values

VALUES = drifting_values(4000)


@pytest.mark.kafka
@pytest.mark.chaos
def test_new_apps_start_on_three_brokers_and_stay_exact_while_a_coordinator_is_dead(tmp_path):
    with (
        ThreeBrokers(tmp_path) as brokers,
        App(brokers.address, tmp_path, learner="htnb", **LATE_LABEL_SETTINGS) as app,
    ):
        for number in range(5):  # a broker may not know a topic that another has just made
            with Cluster(Settings(bootstrap=brokers.address, app=f"new-{number}", partitions=1)) as cluster:
                assert set(ensure_all(cluster).values()) == {1}
        with ClusterChaos(app, brokers, seed=1, rate=1000) as chaos:
            chaos.strike("kill_the_forwarder")
            brokers.coordinator("__consumer_offsets", app.name).kill()
            chaos.strike("kill_the_forwarder")
        assert "Kafka does not answer" not in chaos.workers[0].log


@pytest.mark.kafka
@pytest.mark.parametrize(("kind", "compression"), [(Kafka28, "gzip"), (ManagedKafka, "none")])
def test_the_oldest_release_and_a_broker_whose_policy_refuses_our_settings(kind, compression, tmp_path):
    with kind(tmp_path) as broker, App(broker.address, tmp_path, learner="htnb", compression=compression) as app:
        app.send(VALUES[:2000])
        first = app.worker()
        app.catch_up()
        first.kill()
        assert ("The broker keeps its own" in first.log) == (kind is ManagedKafka)
        config = app.cluster.topic_config(app.settings.changelog("models"))
        assert (config["cleanup.policy"], config["delete.retention.ms"]) == ("compact", "60000")
        app.send(VALUES[2000:])
        app.worker()
        app.catch_up()
        assert app.assert_exact()["predictions"] == 4000
        (segment,) = (tmp_path / "data" / f"{app.name}.predictions-0").glob("*.log")
        assert segment.read_bytes()[22] & 7 == ["none", "gzip"].index(compression)  # the first batch's attributes


def test_a_start_repeats_a_request_that_timed_out_but_not_one_that_was_refused():
    timeout, refusal = (
        KafkaException(KafkaError(code)) for code in (KafkaError._TIMED_OUT, KafkaError.POLICY_VIOLATION)
    )
    assert despite_a_silent_broker(Mock(side_effect=[timeout, "answer"])) == "answer"
    with pytest.raises(KafkaException, match="POLICY_VIOLATION"):
        despite_a_silent_broker(Mock(side_effect=[refusal, "answer"]))
