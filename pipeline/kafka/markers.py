"""Writing the end markers that a broker has lost (KAFKA-20734).

Its coordinator can finish a transaction and skip partitions that have no leader at that moment. They then keep the
transaction open until the same producer's next marker, whichever way that one goes. An empty transaction supplies the
right one. librdkafka cannot make an empty transaction, so this speaks the protocol through aiokafka.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, CoordinationType
from aiokafka.protocol import transaction
from confluent_kafka import KafkaError

from ..settings import Settings
from .clients import Place
from .errors import failure
from .security import aiokafka_security

log = logging.getLogger(__name__)
TRANSACTION_SECONDS = 30.0  # after which the coordinator aborts one


def write_markers(settings: Settings, name: str, places: Iterable[Place], group: str | None, commit: bool) -> None:
    """End what the producer `name` has left open in these places and in the group's offsets. This fences it."""
    topics = defaultdict(list)
    for topic, partition in places:
        topics[topic].append(partition)
    log.warning("Kafka left a transaction of %s open; %s it", name, "committing" if commit else "aborting")
    work = _transact(settings, name, list(topics.items()), group, commit)
    try:
        asyncio.run(asyncio.wait_for(work, TRANSACTION_SECONDS))
    except (errors.KafkaError, TimeoutError) as error:
        raise failure(KafkaError._FAIL, f"could not end an open transaction: {error!r}") from error


async def _transact(
    settings: Settings, name: str, topics: list[tuple[str, list[int]]], group: str | None, commit: bool
) -> None:
    client = AIOKafkaClient(bootstrap_servers=settings.bootstrap, **aiokafka_security(settings))
    try:
        await client.bootstrap()
        coordinator = await client.coordinator_lookup(CoordinationType.TRANSACTION, name)

        async def ask(request: Any) -> Any:
            while True:
                answer = await client.send(coordinator, request)
                if not any(codes := _codes(answer)):
                    return answer
                if errors.ConcurrentTransactions.errno not in codes:
                    raise errors.for_code(max(codes, key=abs))
                await asyncio.sleep(0.02)  # the last transaction is being finished

        granted = await ask(transaction.InitProducerIdRequest(name, int(1000 * TRANSACTION_SECONDS)))
        producer = name, granted.producer_id, granted.producer_epoch
        if topics:
            await ask(transaction.AddPartitionsToTxnRequest(*producer, topics))
        if group:
            await ask(transaction.AddOffsetsToTxnRequest(*producer, group))
        await ask(transaction.EndTxnRequest(*producer, commit))
    finally:
        await client.close()


def _codes(answer: Any) -> list[int]:
    if hasattr(answer, "errors"):
        return [code for _, partitions in answer.errors for _, code in partitions]
    return [answer.error_code]
