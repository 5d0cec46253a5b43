"""Apache Kafka as people run it: three brokers, older releases, and a policy like a managed cluster's."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from driftwell.pipeline.kafka.broker import LocalBroker, free_port
from tests.rig import wait_for

POLICY = """
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;

public class Policy implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        for (String name : topic.configs().keySet())
            if (!topic.topic().startsWith("__") && !name.matches("cleanup.policy|delete.retention.ms"))
                throw new PolicyViolationException("Config property '" + name + "' cannot be set");
    }
    public void configure(Map<String, ?> settings) {}
    public void close() {}
}
"""


def quiet(_):
    pass


class Kafka39(LocalBroker):
    version = "3.9.1"


class Kafka28(LocalBroker):
    """The oldest release that is supported. Its transactions need ZooKeeper."""

    version = "2.8.2"
    zookeeper = None

    def _all_properties(self):
        self.zookeeper_port = free_port()
        properties = super()._all_properties()
        kept = {name: value for name, value in properties.items() if not name.startswith(("process.", "controller."))}
        return kept | {
            "listeners": f"PLAINTEXT://{self.address}",
            "zookeeper.connect": f"127.0.0.1:{self.zookeeper_port}",
        }

    def _prepare(self, java, properties, config):
        settings = {"dataDir": self.folder / "zookeeper", "admin.enableServer": "false"}
        settings |= {"clientPortAddress": "127.0.0.1", "clientPort": self.zookeeper_port}
        command = [*java, "org.apache.zookeeper.server.ZooKeeperServerMain", self._write_config(settings, "zoo.cfg")]
        self.zookeeper = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def kill(self):
        super().kill()
        if self.zookeeper:
            self.zookeeper.kill()
            self.zookeeper.wait()


class ManagedKafka(Kafka39):
    """Its policy refuses most topic settings, as MSK Serverless does."""

    def _java(self):
        *java, classpath = super()._java()
        self.folder.mkdir(parents=True, exist_ok=True)
        (source := self.folder / "Policy.java").write_text(POLICY)
        subprocess.run([java[0], "-m", "jdk.compiler/com.sun.tools.javac.Main", "-cp", classpath, source], check=True)
        return [*java, f"{classpath}{os.pathsep}{self.folder}"]

    def _all_properties(self):
        return super()._all_properties() | {"create.topic.policy.class.name": "Policy"}


class Node(LocalBroker):
    def _java(self):
        java, _, _, *rest = super()._java()
        return [java, "-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", *rest]

    def _end_last_session(self, java, properties):
        """The other nodes' controllers do that."""

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def wake(self):
        self.process.send_signal(signal.SIGCONT)


class ThreeBrokers:
    """Three nodes on loopback, each a broker and a controller. Use it in a `with` block."""

    def __init__(self, folder):
        ports = {number: (free_port(), free_port()) for number in (1, 2, 3)}
        shared = {
            "controller.quorum.voters": ",".join(f"{number}@127.0.0.1:{own[1]}" for number, own in ports.items()),
            "default.replication.factor": 3,
            "min.insync.replicas": 2,
            "offsets.topic.num.partitions": 3,
            "offsets.topic.replication.factor": 3,
            "transaction.state.log.num.partitions": 3,
            "transaction.state.log.replication.factor": 3,
            "transaction.state.log.min.isr": 2,
            "auto.create.topics.enable": "false",
            "leader.imbalance.check.interval.seconds": 20,  # leaders soon move back, which is one more change
            # Less than by default, so that a dead node loses its partitions within a test's patience.
            "broker.heartbeat.interval.ms": 1000,
            "broker.session.timeout.ms": 5000,
        }
        listeners = "PLAINTEXT://127.0.0.1:{},CONTROLLER://127.0.0.1:{}"
        self.nodes = {
            number: Node(
                folder / str(number), own[0], quiet, node_id=number, listeners=listeners.format(*own), **shared
            )
            for number, own in ports.items()
        }
        self.address = ",".join(node.address for node in self.nodes.values())

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Those that are not running."""
        stopped = [node for node in self.nodes.values() if not node.process or node.process.poll() is not None]
        with ThreadPoolExecutor() as threads:
            list(threads.map(Node.launch, stopped))
        for node in stopped:
            node.wait_until_up()
        self.wait_in_sync()

    def kill(self):
        for node in self.nodes.values():
            node.kill()

    def metadata(self):
        def ask():
            with AdminClient({"bootstrap.servers": self.address, "log_level": 0}) as admin, suppress(KafkaException):
                return admin.list_topics(timeout=5)

        return wait_for(ask, what="the cluster's metadata")

    def wait_in_sync(self):
        def in_sync():
            found = self.metadata()
            partitions = [partition for topic in found.topics.values() for partition in topic.partitions.values()]
            return len(found.brokers) == 3 and all(len(each.isrs) == len(each.replicas) for each in partitions)

        wait_for(in_sync, 240, "all replicas to be in sync", pause=0.3)

    def leader(self, topic, partition):
        return self.nodes[wait_for(lambda: max(0, self.metadata().topics[topic].partitions[partition].leader))]

    def coordinator(self, internal_topic, name):
        """That of a group or of a transactional id leads the partition to which Java hashes the name."""
        code = sum(ord(letter) * 31**power for power, letter in enumerate(reversed(name))) % 2**32
        return self.leader(internal_topic, min(code, 2**32 - code) % 3)
