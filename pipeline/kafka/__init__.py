"""Everything that talks to Kafka and knows nothing of models.

It offers `Cluster` for questions, `TransactionalSink` for writes, `topics` to create them, and a `LocalBroker`.
"""
