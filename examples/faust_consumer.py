"""Count each key's right, wrong and withheld answers. Usage: python faust_consumer.py worker --without-web

It is an ordinary Faust app that knows nothing of Driftwell. Set BOOTSTRAP for a Kafka that is not local.
"""

import os
from collections import Counter, defaultdict

import faust

app = faust.App(
    "kdd-scores",
    broker=f"kafka://{os.environ.get('BOOTSTRAP', '127.0.0.1:9092')}",
    processing_guarantee="exactly_once",  # so that it reads only committed records
    stream_buffer_maxsize=10_000,
)
predictions = app.topic("kdd.predictions", key_serializer="raw", value_serializer="json")
outcomes: dict[bytes, Counter[str]] = defaultdict(Counter)


@app.agent(predictions)
async def count(answers: faust.StreamT) -> None:
    async for key, answer in answers.items():
        prediction = answer["prediction"]
        outcomes[key]["abstained" if prediction is None else "right" if prediction == answer["y"] else "wrong"] += 1


@app.timer(2)
async def report() -> None:
    for key, counts in sorted(outcomes.items()):
        print(f"{key.decode()} {dict(counts)}")


if __name__ == "__main__":
    app.main()
