"""The worker's peers in Python. Neither saves a model, which favours them.

usage: python_peers.py bare|quix-tree|quix-forest BOOTSTRAP GROUP INPUT OUTPUT STATE_FOLDER
"""

import sys

import orjson

peer, bootstrap, group, examples, predictions, folder = sys.argv[1:]


def bare_loop() -> None:
    """No learner: fetch, parse, echo the label, commit. No worker in Python can be faster."""
    from confluent_kafka import Consumer, Producer

    client = {"bootstrap.servers": bootstrap}
    fetching = {"auto.offset.reset": "earliest", "enable.auto.commit": False, "fetch.queue.backoff.ms": 5}
    consumer = Consumer(client | fetching | {"group.id": group})
    producer = Producer(client | {"transactional.id": group, "compression.type": "lz4", "retry.backoff.ms": 2})
    producer.list_topics(predictions)
    producer.init_transactions()
    consumer.subscribe([examples])
    while True:
        records = consumer.consume(40_000, 0.02)
        if not records:
            continue
        producer.begin_transaction()
        for record in records:
            label = orjson.loads(record.value())["y"]
            producer.produce(
                predictions, orjson.dumps({"prediction": label, "confidence": 1, "y": label}), record.key()
            )
        producer.send_offsets_to_transaction(
            consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
        )
        producer.commit_transaction()


def quix_with_river() -> None:
    from quixstreams import Application
    from river import forest, tree

    new_learner, learners = tree.HoeffdingTreeClassifier if peer == "quix-tree" else forest.ARFClassifier, {}

    def answer(value: bytes, key: bytes, *_: object) -> bytes:
        message = orjson.loads(value)
        if key not in learners:
            categories = [name for name, cell in message["x"].items() if isinstance(cell, str)]
            learners[key] = new_learner(nominal_attributes=categories)
        learner = learners[key]
        chances = learner.predict_proba_one(message["x"])
        learner.learn_one(message["x"], message["y"])
        best = max(chances, key=chances.get, default=None)
        return orjson.dumps({"prediction": best, "confidence": chances.get(best), "y": message["y"]})

    options = {
        "processing_guarantee": "exactly-once",
        "auto_offset_reset": "earliest",
        "commit_interval": 0.5,
    }
    app = Application(bootstrap, consumer_group=group, state_dir=folder, **options)
    answers = app.dataframe(app.topic(examples, value_deserializer="bytes")).apply(answer, metadata=True)
    answers.to_topic(app.topic(predictions, value_serializer="bytes"))
    app.run()


bare_loop() if peer == "bare" else quix_with_river()
