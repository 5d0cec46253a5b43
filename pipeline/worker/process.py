"""A worker's life: check the topics, compile, run until a signal or a fault, hand over."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import platform
import signal
import sys
from collections.abc import Coroutine
from typing import Any

from ..decoders import warm_up_formats
from ..engine.warm_up import warm_up
from ..kafka.cluster import Cluster, despite_a_silent_broker
from ..kafka.topics import ensure_all
from ..monitoring.logs import worker_log
from ..monitoring.server import new_site, serve
from ..settings import Settings
from .app import Worker
from .lag import LagMonitor
from .monitor import Monitor

log = logging.getLogger(__name__)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h


def run_worker(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT. Threads stay behind that use the cluster's clients, so the caller must exit hard."""
    with worker_log(settings.log_format):
        _run(settings)


def _run(settings: Settings) -> None:
    _reuse_freed_memory()
    cluster = Cluster(settings)
    counts, monitor = despite_a_silent_broker(lambda: ensure_all(cluster)), Monitor(settings)
    if settings.http_port:  # before compiling, which may take longer than a probe waits
        serve(new_site(settings, counts, monitor.health, monitor.metrics), settings.http_host, settings.http_port)
    # Before joining the group, which would drop a member that stalls.
    warm_up(settings.learners, log.info)
    if settings.has_schemas:
        warm_up_formats()
    # A batch is many short-lived containers and no cycles; the default threshold costs a third of the time.
    gc.freeze()
    gc.set_threshold(500_000, 10, 10)
    # A kernel that returns must get the GIL back from the fetching thread, which by default takes 5 ms.
    sys.setswitchinterval(0.0001)
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.run_until_complete(_work(cluster, counts, monitor))


def _reuse_freed_memory() -> None:
    """By default glibc keeps a heap for each thread, and maps each large array anew. Call it before threads start."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in (_M_ARENA_MAX, 1), (_M_MMAP_THRESHOLD, 2**25), (_M_TRIM_THRESHOLD, 2**27):
            ctypes.CDLL(None).mallopt(parameter, value)


async def _work(cluster: Cluster, counts: dict[str, int], monitor: Monitor) -> None:
    ended: asyncio.Future[BaseException | None] = asyncio.Future()

    def stop(cause: BaseException | None = None) -> None:
        if not ended.done():
            ended.set_result(cause)

    async def stop_on_error(work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception as error:
            stop(error)

    async def run_faust() -> None:
        await worker.app.start()
        await worker.app.wait_until_stopped()
        raise RuntimeError("Faust stopped") from worker.app.crash_reason

    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop)
    settings, worker = cluster.settings, Worker(cluster, counts, stop, monitor)
    lag_monitor = LagMonitor(cluster, counts[settings.topic("examples")], monitor)
    log.info("Joining the group %s", settings.app)
    watchers = worker.app.watch_membership(lambda: monitor.cannot_join), asyncio.to_thread(lag_monitor.run)
    jobs = run_faust(), worker.feed_tasks(), *watchers
    tasks = [asyncio.create_task(stop_on_error(job)) for job in jobs]

    cause = await ended
    worker.stopping = True
    monitor.assigned(None)
    await worker.tasks.hand_over()
    with contextlib.suppress(Exception, asyncio.CancelledError):  # after a crash, Faust has cancelled its tasks
        await asyncio.wait_for(worker.app.leave_group(), 2)
    del tasks
    if cause:
        raise cause
    log.info("Stopped")
