"""Print Driftwell's predictions until Ctrl-C. Usage: python consume.py [BOOTSTRAP [TOPIC]]"""

import json
import sys
from contextlib import closing, suppress

from confluent_kafka import Consumer


def main(bootstrap: str = "127.0.0.1:9092", topic: str = "driftwell.predictions") -> None:
    settings = {
        "bootstrap.servers": bootstrap,
        "group.id": f"{topic}-printer",
        "auto.offset.reset": "earliest",
        "isolation.level": "read_committed",  # or a crash of a worker would show as duplicates
    }
    with closing(Consumer(settings)) as consumer, suppress(KeyboardInterrupt):
        consumer.subscribe([topic])
        while True:
            if (record := consumer.poll(0.5)) is None:
                continue
            if record.error():
                print(record.error(), file=sys.stderr)
            else:
                answer = json.loads(record.value())
                print(record.key(), answer.get("id"), answer["prediction"], answer["confidence"], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
