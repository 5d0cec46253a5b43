"""Create an app's missing topics, and check those that exist."""

import logging
import time

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import NewTopic  # type: ignore

from ...models.errors import DriftwellError
from ..engine import MAX_MESSAGE_BYTES
from ..settings import OUTPUTS, TABLES
from .clients import TIMEOUT
from .cluster import Cluster
from .errors import code_of, is_forbidden, reason_of

log = logging.getLogger(__name__)
_ROOM_FOR_A_MESSAGE = MAX_MESSAGE_BYTES + 100_000
_COMPACTED = {"cleanup.policy": "compact"}
_QUICK_RECOVERY = {
    # Only closed segments are compacted, and a recovery reads whatever has not been.
    "segment.bytes": str(8 * 2**20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.3",
    "delete.retention.ms": "60000",  # a missed tombstone only means that a chunk is deleted again
}
_CONFIG_REFUSALS = {KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST}


def ensure_input(cluster: Cluster) -> int:
    """Create the input topic if it is missing, and return the number of its partitions."""
    return _ensure(cluster, cluster.settings.topic("examples"), cluster.settings.partitions, {}, {})


def ensure_all(cluster: Cluster) -> dict[str, int]:
    """Create and check all the app's topics, and return the number of partitions of each."""
    settings, examples = cluster.settings, cluster.settings.topic("examples")
    counts = {examples: ensure_input(cluster)}
    if "compact" in cluster.topic_config(examples).get("cleanup.policy", ""):
        raise DriftwellError(f"{examples} is compacted, so it loses records; set cleanup.policy=delete on it")
    changelogs = [settings.changelog(table) for table in TABLES]
    for topic in [*map(settings.topic, OUTPUTS), *changelogs]:
        required, preferred = (_COMPACTED, _QUICK_RECOVERY) if topic in changelogs else ({}, {})
        counts[topic] = _ensure(cluster, topic, counts[examples], required, preferred)
        config = cluster.topic_config(topic)
        if int(config.get("max.message.bytes", _ROOM_FOR_A_MESSAGE)) < _ROOM_FOR_A_MESSAGE:
            raise DriftwellError(f"{topic} needs max.message.bytes of at least {_ROOM_FOR_A_MESSAGE}")
        if topic in changelogs:
            check_input_count(cluster, counts[topic])
            if config.get("cleanup.policy") != "compact":
                raise DriftwellError(f"{topic} would lose models; set cleanup.policy=compact on it")
    return counts


def check_input_count(cluster: Cluster, expected: int) -> None:
    """Raise an error if the input no longer has the number of partitions that the models were built on."""
    topic = cluster.settings.topic("examples")
    if (count := cluster.partition_count(topic)) not in (0, expected):
        raise DriftwellError(
            f"{topic} has {count} partitions but the models were built on {expected}, so keys have moved away "
            f"from their models. Move them: `driftwell models export --all -o FILE`, then, with "
            f"DRIFTWELL_EXAMPLES_TOPIC={topic}, `driftwell models import FILE --app NEW_NAME`"
        )


def replication_of(brokers: int, setting: int | None) -> tuple[int, dict[str, str]]:
    """A new topic's number of replicas, and the configuration that goes with it."""
    replicas = setting or min(3, brokers)
    # With Kafka's default of one, a write could be acknowledged and then lost with its broker.
    return replicas, {"min.insync.replicas": "2"} if replicas > 2 else {}


def _ensure(cluster: Cluster, topic: str, partitions: int, required: dict[str, str], preferred: dict[str, str]) -> int:
    if count := cluster.partition_count(topic):
        return count
    replicas, in_sync = replication_of(cluster.brokers, cluster.settings.replication)
    preferred = preferred | in_sync

    def create(config: dict[str, str], validate_only: bool = False) -> KafkaException | None:
        wanted = NewTopic(topic, partitions, replicas, config=required | config)
        return cluster.admin.create_topics([wanted], validate_only=validate_only)[topic].exception()  # type: ignore

    if (error := create(preferred)) and code_of(error) in _CONFIG_REFUSALS:  # as managed clusters do
        accepted = {name: value for name, value in preferred.items() if not create({name: value}, validate_only=True)}
        if not (error := create(accepted)):
            log.info("The broker keeps its own %s for %s", ", ".join(sorted(preferred.keys() - accepted)), topic)
    if not error:
        log.info("Created %s: partitions=%d replicas=%d", topic, partitions, replicas)
    elif is_forbidden(error):
        options = "".join(f" --config {name}={value}" for name, value in (required | preferred).items())
        raise DriftwellError(
            f"there is no topic {topic}, and the broker's ACLs do not let this user create it. Have it made: "
            f"kafka-topics.sh --create --topic {topic} --partitions {partitions}{options}"
        ) from error
    elif code_of(error) != KafkaError.TOPIC_ALREADY_EXISTS:
        raise DriftwellError(f"could not create {topic}: {reason_of(error)}") from error
    deadline = time.monotonic() + 3 * TIMEOUT
    while not (count := cluster.partition_count(topic)):
        if time.monotonic() > deadline:
            raise DriftwellError(f"{topic} was created, but the broker does not list it")
        time.sleep(0.02)
    return count
