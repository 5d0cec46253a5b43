"""Send labelled rows to Driftwell. Usage: python produce.py [BOOTSTRAP [TOPIC]]"""

import json
import random
import sys

from confluent_kafka import Producer


def main(bootstrap: str = "127.0.0.1:9092", topic: str = "driftwell.examples") -> None:
    # With this partitioner a key goes to the same partition, and so to the same model, as from a Java client.
    producer = Producer({"bootstrap.servers": bootstrap, "partitioner": "murmur2_random", "enable.idempotence": True})
    for number in range(2000):
        celsius = random.uniform(20, 100)
        row = {"id": number, "x": {"celsius": celsius}, "y": "hot" if celsius > 70 else "fine"}
        producer.produce(topic, json.dumps(row), key="boiler-1")
    if producer.flush(30):
        sys.exit(f"Could not write to {topic} at {bootstrap}")


if __name__ == "__main__":
    main(*sys.argv[1:])
