"""A single-node Apache Kafka on loopback, from Apache's own jars."""

import contextlib
import io
import logging
import os
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import platformdirs
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from ...models.errors import DriftwellError

_KAFKA = "org.apache.kafka:kafka_2.13"
_LOGGING = "org.slf4j:slf4j-simple:1.7.36"  # without a binding, Kafka fails silently
_JAVA_VERSION = 17
_CLUSTER_ID = "ZHJpZnR3ZWxsLWxvY2FsLQ"
_START_SECONDS = 120
_QUICK_START = "-XX:TieredStopAtLevel=1"
_ports_given = set[int]()
Say = Callable[[str], object]


def free_port() -> int:
    """A port that is not in use, and that has not been given out before, since its taker may not be listening yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as server:
            if (port := server.getsockname()[1]) not in _ports_given:
                _ports_given.add(port)
                return port


class LocalBroker:
    """One Kafka process, for a `with` block. Its data stays in `folder`, and a later broker goes on with it."""

    version = "4.4.0"

    def __init__(self, folder: Path, port: int | None = None, say: Say = print, **properties: object) -> None:
        self.folder, self.port = folder.resolve(), port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._say, self._properties = say, properties
        self._log = self.folder / "kafka.log"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Returns once it answers."""
        self.launch()
        self.wait_until_up()

    def launch(self) -> None:
        """Start the process, without waiting for it to answer."""
        try:
            socket.create_server(("127.0.0.1", self.port)).close()
        except OSError as error:
            raise DriftwellError(f"cannot listen on port {self.port}; choose another with --port") from error
        java = self._java()
        self._say("Starting Apache Kafka")
        self.folder.mkdir(parents=True, exist_ok=True)
        properties = self._all_properties()
        self._prepare(java, properties, config := self._write_config(properties))
        self._launch([*java, "kafka.Kafka", config])

    def wait_until_up(self) -> None:
        self._wait_until(self._answers)

    def _java(self) -> list[str]:
        java = [str(_find_java(self._say)), "-Xmx1g", "-XX:+UseParallelGC"]
        return [*java, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", _classpath(self.version, self._say)]

    def _prepare(self, java: list[str], properties: dict[str, object], config: str) -> None:
        if not (self.folder / "data" / "meta.properties").exists():
            tool = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", config]
            if self._launch([*java, _QUICK_START, *tool]).wait():
                raise self._failure()
        elif not (self.folder / "data" / ".kafka_cleanshutdown").exists():
            self._end_last_session(java, properties)

    def _end_last_session(self, java: list[str], properties: dict[str, object]) -> None:
        """Run the controller alone, until it has taken the partitions from the broker that was killed.

        Otherwise the new broker leads them for nine seconds and is then deposed, and at that moment it can drop the
        markers of the transactions that it was finishing (KAFKA-20734).
        """
        listener = "CONTROLLER://" + str(properties["controller.quorum.voters"]).partition("@")[2]
        alone = {
            "process.roles": "controller",
            "listeners": listener,
            "advertised.listeners": listener,
            "broker.session.timeout.ms": 100,
        }
        announce = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
        config = self._write_config(properties | alone, "controller.properties")
        self._launch([*java, _QUICK_START, announce, "kafka.Kafka", config])
        self._wait_until(lambda: b"Kafka Server started" in self._log.read_bytes())
        time.sleep(0.5)
        self.stop()

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not condition():
            if not self.process or self.process.poll() is not None or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.05)

    def wait(self) -> None:
        """Until the broker fails."""
        if self.process:
            self.process.wait()
        raise self._failure()

    def stop(self) -> None:
        """Shut down in good order, so that the next start is quick."""
        if self.process:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(20)
        self.kill()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def _failure(self) -> DriftwellError:
        causes = [
            line
            for line in self._log.read_text(errors="replace").splitlines()
            if "Exception" in line or "Error" in line
        ]
        return DriftwellError(f"Kafka stopped: {causes[-1].strip() if causes else f'see {self._log}'}")

    def _launch(self, command: list[str]) -> subprocess.Popen[bytes]:
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self.process

    def _answers(self) -> bool:
        try:
            socket.create_connection(("127.0.0.1", self.port), 1).close()
            with AdminClient({"bootstrap.servers": self.address, "log_level": 0}) as admin:
                return bool(admin.list_topics(timeout=1).brokers)
        except OSError, KafkaException:
            return False

    def _all_properties(self) -> dict[str, object]:
        controller = f"127.0.0.1:{free_port()}"
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": (self.folder / "data").as_posix(),
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "num.partitions": 12,
            "log.cleaner.dedupe.buffer.size": 2**24,
        } | {name.replace("_", "."): value for name, value in self._properties.items()}

    def _write_config(self, properties: dict[str, object], name: str = "server.properties") -> str:
        path = self.folder / name
        # Java reads this file as Latin-1, with its own escapes for the rest.
        text = "".join(f"{name}={value}\n" for name, value in properties.items())
        path.write_text(text, "latin-1", "backslashreplace")
        return str(path)


def _find_java(say: Say) -> Path:
    try:
        from jgo.util.java import JavaLocator, JavaSource
    except ImportError as error:
        raise DriftwellError('the local Kafka needs the "broker" extra: pip install ".[broker]"') from error
    logging.getLogger("jgo").setLevel(logging.CRITICAL)
    with contextlib.suppress(RuntimeError):
        return JavaLocator(JavaSource.SYSTEM).locate(_JAVA_VERSION)
    say(f"Found no Java {_JAVA_VERSION} or later; fetching Temurin")
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            return JavaLocator(JavaSource.DOWNLOAD, java_vendor="temurin-jre").locate(_JAVA_VERSION)
    except Exception as error:
        raise DriftwellError(
            f"Kafka needs Java {_JAVA_VERSION} or later, and none could be fetched; install one"
        ) from error


def _classpath(version: str, say: Say) -> str:
    import jgo

    kafka = f"{_KAFKA}:{version}"
    remembered = platformdirs.user_cache_path("driftwell", ensure_exists=True) / kafka.replace(":", "-")
    if remembered.exists():
        classpath = remembered.read_text()
        if all(Path(jar).exists() for jar in classpath.split(os.pathsep)):
            return classpath
    say("Downloading Apache Kafka (45 MB); this happens once")
    try:
        classpath = os.pathsep.join(map(str, jgo.build(f"{kafka}+{_LOGGING}").all_jars))
    except Exception as error:
        raise DriftwellError(f"could not download {kafka}: {str(error).splitlines()[0]}") from error
    remembered.write_text(classpath)
    return classpath
