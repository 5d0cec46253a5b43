"""Write a day of payments and their chargebacks, as a shop's own systems would.

Usage: python simulate.py [BOOTSTRAP [PAYMENTS_TOPIC CHARGEBACKS_TOPIC]]
       python simulate.py --file FILE.jsonl
"""

import json
import random
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

PAYMENTS, FRAUD_RATE = 120_000, 0.005
HOUR = 3_600_000  # milliseconds
TARGETS = {"NL": 5732, "DE": 7995, "FR": 4511}  # the kind of merchant that each country's fraudsters prefer


def payments(start: int) -> Iterator[tuple[int, dict[str, Any], bool]]:
    """Each with its time, and whether it is fraud."""
    chance = random.Random(1)
    for number in range(PAYMENTS):
        country, fraud = chance.choice([*TARGETS]), chance.random() < FRAUD_RATE
        usual = chance.choice([5411, 5411, 5411, 5812, 5812, 5541, *TARGETS.values()])
        payment = {
            "id": f"pay_{number:06}",
            "country": country,
            "amount": f"{chance.gauss(400, 90) if fraud else chance.lognormvariate(3.5, 0.8):.2f}",
            "card": {
                "fingerprint": f"{chance.getrandbits(64):x}",
                "age_days": chance.randrange(60 if fraud else 1500),
                "present": not fraud and chance.random() < 0.6,
            },
            "merchant": {"mcc": TARGETS[country] if fraud and chance.random() < 0.9 else usual},
        }
        yield start + number * 24 * HOUR // PAYMENTS, payment, fraud


def records() -> Iterator[tuple[int, str, dict[str, Any]]]:
    """The payments of the day before yesterday and their chargebacks, each with its time and country."""
    for number, (at, payment, fraud) in enumerate(payments((int(time.time()) // 86_400 - 2) * 24 * HOUR)):
        yield at, payment["country"], payment
        if fraud:
            dispute = {"id": f"cb_{number}", "payment_id": payment["id"], "reason": "10.4", "amount": payment["amount"]}
            yield at + HOUR + 1, payment["country"], dispute


def write(path: str) -> None:
    """Both topics as one file, keyed and merged as `driftwell forward` would."""
    with Path(path).open("w") as file:
        for at, country, record in sorted(records(), key=itemgetter(0)):
            print(json.dumps({"key": country, "timestamp": at} | record), file=file)


def produce(bootstrap: str = "127.0.0.1:9092", paid: str = "payments", disputed: str = "chargebacks") -> None:
    admin = AdminClient({"bootstrap.servers": bootstrap})
    producer = Producer({"bootstrap.servers": bootstrap, "max.in.flight": 1})  # so that a retry keeps the order
    for creation in admin.create_topics([NewTopic(paid, 4), NewTopic(disputed, 2)]).values():
        with suppress(KafkaException):  # it is there already
            creation.result()
    for number, (at, _, record) in enumerate(records()):
        producer.produce(disputed if "reason" in record else paid, json.dumps(record), record["id"], timestamp=at)
        if number % 10_000 == 0 and producer.flush(30):
            break
    if producer.flush(30):
        sys.exit(f"Could not write to {bootstrap}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--file"]:
        write(*sys.argv[2:])
    else:
        produce(*sys.argv[1:])
