"""The configuration of our confluent-kafka clients. Whoever makes a client closes it."""

import logging
from typing import Any

from confluent_kafka import Consumer

from ..settings import Settings
from .security import librdkafka_security

TIMEOUT = 10.0  # seconds, for one request
Place = tuple[str, int]  # a topic and a partition
Header = tuple[str, bytes | None]
_LIBRARY_LOG = logging.getLogger("librdkafka")
_LIBRARY_LOG.disabled = True


def client_settings(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap.servers": settings.bootstrap,
        "client.id": "driftwell",
        # Failures that matter come back from the calls; the library's own log repeats them without end.
        "log_level": 0,
        "logger": _LIBRARY_LOG,
        "error_cb": _LIBRARY_LOG.debug,
        "reconnect.backoff.max.ms": 1000,
        "socket.nagle.disable": True,
        "allow.auto.create.topics": False,
        "enable.metrics.push": False,
    } | librdkafka_security(settings)


def producer_settings(settings: Settings) -> dict[str, Any]:
    """For a producer whose caller limits what is under way."""
    return client_settings(settings) | {
        "retry.backoff.ms": 2,  # the broker often asks for a retry while it finishes the last transaction
        "retry.backoff.max.ms": 250,
        "delivery.report.only.error": True,
        "queue.buffering.max.messages": 0,
        "queue.buffering.max.kbytes": 2**31 - 1,
    }


def new_consumer(settings: Settings, **extra: Any) -> Consumer:
    """A consumer of committed records, to be given partitions with `assign`. It never joins the group."""
    return Consumer(
        client_settings(settings)
        | {
            "group.id": settings.app,
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 250,
            "fetch.queue.backoff.ms": 5,
            "fetch.error.backoff.ms": 100,
            "fetch.max.bytes": settings.fetch_bytes,  # a larger batch still comes, alone
            "message.max.bytes": 1000,  # it must not exceed the above, and limits nothing that a consumer reads
            "queued.max.messages.kbytes": 32 * 1024,  # counted after decompression
        }
        | {name.replace("_", "."): value for name, value in extra.items()}
    )
