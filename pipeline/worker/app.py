"""The Faust app: group membership, the agent and the tables."""

from collections.abc import Callable
from typing import Any

import faust
import faust.auth
from faust.types.auth import CredentialsT
from mode import CrashingSupervisor

from ..engine import Chunk
from ..kafka.cluster import Cluster
from ..kafka.oauth import token_source
from ..kafka.security import tls_context
from ..settings import Settings
from .dispatch import Dispatcher
from .faust_internals import App, Table
from .monitor import Monitor
from .tables import Tables
from .task import Shared
from .tasks import Tasks


class Worker:
    """The Faust app, with a task for each partition that it is assigned. `stop` gets what must end the process."""

    def __init__(
        self, cluster: Cluster, counts: dict[str, int], stop: Callable[[BaseException], None], monitor: Monitor
    ) -> None:
        self._examples, self._monitor = cluster.settings.topic("examples"), monitor
        self.app = app = _new_app(cluster.settings, counts[self._examples])
        self.tables = Tables(app, counts[self._examples])
        self._shared = Shared(cluster, counts, self.tables, monitor)
        self.tasks = Tasks(self._shared, stop)
        self._assignment: tuple[int, set[int]] | None = None  # with its generation
        self.stopping = False

        # Subscribing to the input is what makes Faust share out its partitions.
        app.topics.add(app.topic(self._examples, acks=False))
        self._batches: Any = app.channel()
        app.agent(self._batches, name="dispatch")(dispatch)
        app.on_partitions_revoked.connect(self._on_revoked)
        app.on_partitions_assigned.connect(self._on_assigned)  # type: ignore
        app.on_changelog_records, app.on_recovered = self._on_changelog_records, self._on_recovered
        app.on_refused = stop

    async def feed_tasks(self) -> None:
        await Dispatcher(self._shared, self.tasks.running).run(self._batches.put)

    async def _on_revoked(self, *_: Any, **__: Any) -> None:
        self._assignment = None
        self._monitor.assigned(None)
        await self.tasks.hand_over()

    async def _on_assigned(self, app: App, assigned: Any, **_: Any) -> None:
        partitions = {partition for topic, partition in assigned if topic == self._examples}
        self._assignment = app.consumer_generation_id, partitions
        self._monitor.assigned(partitions)
        self.tables.keep_only(partitions)
        app.forget_recovery_except(partitions)

    def _on_changelog_records(self, table: str, records: list[Any]) -> None:
        self.tables.apply(Chunk(table, record.key, record.value) for record in records)
        if records:
            self._monitor.health.advanced()

    def _on_recovered(self, generation: int) -> None:
        if self._assignment and self._assignment[0] == generation and not self.stopping:
            self.tasks.start(self._assignment[1])


async def dispatch(deliveries: Any) -> None:
    """The agent, which puts each batch in the queue of its partition's task."""
    async for delivery in deliveries:
        delivery.enqueue()


def _new_app(settings: Settings, partitions: int) -> App:
    return App(
        settings.app,
        broker=[f"kafka://{server}" for server in settings.bootstrap.split(",")],
        broker_credentials=_credentials(settings),
        env_prefix="DRIFTWELL_FAUST_",  # or variables such as BROKER_URL would override our settings
        Table=Table,
        agent_supervisor=CrashingSupervisor,  # the default would skip the event and go on
        topic_allow_declare=False,
        topic_disable_leader=True,
        topic_partitions=partitions,
        table_standby_replicas=0,
        broker_session_timeout=settings.session_timeout_seconds,
        broker_heartbeat_interval=0.5,
        broker_request_timeout=40,
        broker_rebalance_timeout=30,
        broker_max_poll_interval=10**9,  # aiokafka never polls the input, and would leave the group
        # A broker that has just restarted may list no topics, and nobody then gets a partition until the next look.
        consumer_metadata_max_age_ms=3000,
        consumer_max_fetch_size=4 * 2**20,
        stream_wait_empty=False,
        web_enabled=False,  # it would serve the tables, and could not answer a probe during a batch
    )


def _credentials(settings: Settings) -> CredentialsT | None:
    context = tls_context(settings)
    if settings.uses_oauth:
        return faust.auth.OAuthCredentials(oauth_cb=token_source(settings), ssl_context=context)
    if settings.sasl_username:
        return faust.SASLCredentials(
            username=settings.sasl_username,
            password=settings.secret("sasl_password"),
            mechanism=settings.sasl_mechanism,
            ssl_context=context,
        )
    return faust.SSLCredentials(context) if context else None
