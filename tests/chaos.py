"""Faults for an app under load. The tests run a short seeded series, and the benchmarks a long one."""

import random
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import orjson

from .doomed_worker import STEPS
from .rig import AN_HOUR_AGO, DRIFTWELL, drifting_values, wait_for

SETTINGS = {"partitions": 4, "checkpoint_seconds": 1.5}
LATE_LABEL_SETTINGS = SETTINGS | {"hold_seconds": 3, "routes": [{"label_on_expiry": "groupB", "positive": "groupA"}]}
WORKER_FAULTS = ("join", "leave", "kill", "kill_in_a_commit", "freeze", "freeze_in_a_commit")
_KEYS = 12


class Chaos:
    """In a `with` block it keeps rows flowing, some of them bad. On leaving, it checks every output."""

    def __init__(self, app, broker, seed, rate=1000):
        self.app, self.broker, self.random, self._rate = app, broker, random.Random(seed), rate
        self.workers = []  # those that no fault has ended
        self._stop = threading.Event()
        self._load = threading.Thread(target=self._produce, args=(seed,), daemon=True)

    def __enter__(self):
        self._load.start()
        self.join()
        return self

    def __exit__(self, error, *_):
        self._stop.set()
        if not error:
            self._load.join()
            self._check()

    def _check(self):
        self.app.catch_up()
        self._assert_running()
        self.counts = self.app.assert_exact()
        assert all(self.counts.values()), self.counts

    def _produce(self, seed):
        values = drifting_values(150_000, seed, rows_per_concept=25_000)
        values[::997] = [b"not json"] * len(values[::997])
        producer, values = self.app.producer(message_timeout_ms=0), cycle(values)
        burst = _KEYS * max(4, self._rate // 60)  # more bursts would spend the processor on transactions
        while not self._stop.wait(burst / self._rate):
            self._send(islice(values, burst), producer)
            producer.poll(0)
        assert not producer.flush(120)

    def _send(self, values, producer):
        self.app.send(values, _KEYS, producer, flush=False)

    def strike(self, fault, *arguments):
        """Do a fault, and wait until every partition moves again."""
        self.strike_together([(fault, *arguments)])

    def strike_together(self, *series):
        """Do several series of faults side by side. Only one of them may be to the workers."""

        def strike_each(faults):
            for fault, *arguments in faults:
                getattr(self, fault)(*arguments)

        with ThreadPoolExecutor() as threads:
            list(threads.map(strike_each, series))
        self._wait_until_moving(series)
        time.sleep(self.random.random())

    def _wait_until_moving(self, fault):
        if not self.workers:
            self._start()
        reached = self.app.patiently(self.app.ends)

        def moving():
            self._assert_running()
            return all(map(int.__gt__, self.app.patiently(self.app.committed), reached, strict=True))

        wait_for(moving, 180, f"{self.app.folder}/{self.app.name} to recover from {fault}", pause=0.2)

    def _assert_running(self):
        for worker in self.workers:
            assert worker.running, worker.log

    def _start(self):
        self.workers.append(self.app.worker())
        return self.workers[-1]

    def _victim(self):
        if not self.workers:
            self._start().wait_for_log("Joining")
        return self.workers.pop(self.random.randrange(len(self.workers)))

    def _doomed(self, fate, step):
        if len(self.workers) >= 3:
            self.leave()
        script = Path(__file__).with_name("doomed_worker.py")
        return self.app.worker([sys.executable, "-P", script, fate, step or self.random.choice(STEPS)]).wait_for_log(
            "Doomed"
        )

    def _wake_after_the_timeout(self, sleeper):
        self._wait_until_moving("a frozen worker")  # so the group has dropped it, and others have its partitions
        time.sleep(self.random.random())
        sleeper.wake()
        self.workers.append(sleeper)

    def join(self):
        if len(self.workers) >= 3:
            self.leave()
        self._start().ready()

    def leave(self):
        self._victim().ready().terminate()

    def kill(self):
        self._victim().kill()

    def kill_in_a_commit(self, step=None):
        assert self._doomed("SIGKILL", step).process.wait(30) == -9

    def freeze(self):
        (sleeper := self._victim()).freeze()
        self._wake_after_the_timeout(sleeper)

    def freeze_in_a_commit(self, step=None):
        self._wake_after_the_timeout(self._doomed("SIGSTOP", step))

    def hang_in_a_commit(self):
        self.workers.append(self._doomed("hang", "after the offset"))

    def kill_the_broker(self, seconds=0):
        """Around a rebalance: before the newcomer connects, while the group forms or recovers, or just after."""
        if len(self.workers) >= 3:
            self.leave()
        self._start().wait_for_log("Joining")
        time.sleep(self.random.uniform(0, 2.2))
        self.broker.kill()
        time.sleep(seconds)
        self.broker.start()


class ClusterChaos(Chaos):
    """Chaos on `ThreeBrokers`. Features and late labels come through `forward`, and most rows expire without one."""

    ROLES = ("leader", "group coordinator", "transaction coordinator")

    def __enter__(self):
        self.sources = [self.app.create_topic(name, 2) for name in ("features", "labels")]
        self.sent, self._labels = [], deque()
        self._start_forwarder()
        return super().__enter__()

    def _start_forwarder(self):
        self.forwarder = self.app.worker([*DRIFTWELL, "forward", *self.sources, "--key", "shop"])

    def _send(self, values, producer):
        """The records' time goes on by a millisecond with each."""
        for value in values:
            number, due = len(self.sent), []
            if value == b"not json":
                due.append((0, b"not json %d" % number))
            else:
                row = orjson.loads(value)
                due.append((0, orjson.dumps({"id": number, "shop": f"shop-{number % 40}", "x": row["x"]})))
                if row["y"] == "groupA":
                    self._labels.append(orjson.dumps({"id": number, "y": row["y"]}))
            if len(self._labels) > 300:
                due.append((1, self._labels.popleft()))
            for source, record in due:
                producer.produce(self.sources[source], record, timestamp=AN_HOUR_AGO + len(self.sent))
                self.sent.append(record)

    def _assert_running(self):
        super()._assert_running()
        assert self.forwarder.running, self.forwarder.log

    def _check(self):
        def forwarded():
            self._assert_running()
            found = self.app.patiently(
                lambda: [record.value() for record in self.app.records(self.app.examples)] or [0]
            )
            return len(found) >= len(self.sent) and found

        assert sorted(wait_for(forwarded, 180, "the forwarder", pause=1)) == sorted(self.sent)
        super()._check()

    def _node(self, role):
        app, partition = self.app, self.random.randrange(self.app.partitions)
        role = role or self.random.choice(self.ROLES)
        if role == "leader":
            topics = app.examples, app.settings.topic("predictions"), app.settings.changelog("models")
            return self.broker.leader(self.random.choice(topics), partition)
        if role == "group coordinator":
            return self.broker.coordinator("__consumer_offsets", self.random.choice([app.name, f"{app.name}-forward"]))
        names = f"{app.name}-{app.examples}-{partition}", f"{app.name}-forward"
        return self.broker.coordinator("__transaction_state", self.random.choice(names))

    def kill_a_node(self, role=None):
        self._node(role).kill()
        time.sleep(self.random.uniform(0, 10))
        self.broker.start()

    def freeze_a_node(self, role=None):
        (node := self._node(role)).freeze()
        time.sleep(self.random.uniform(2, 14))
        node.wake()
        self.broker.wait_in_sync()

    def rolling_restart(self):
        for node in self.broker.nodes.values():
            node.stop()
            self.broker.start()

    def kill_the_forwarder(self):
        self.forwarder.kill()
        self._start_forwarder()

    def freeze_the_forwarder(self, seconds=5):
        self.forwarder.freeze()
        time.sleep(seconds)
        self.forwarder.wake()
