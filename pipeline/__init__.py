"""The service around the learners: the engine, the Kafka worker, backtests and the command line.

Users call `cli.main` and `evaluation.evaluate`. To read it, begin with `engine`, and go on to `partition` and `worker`.
"""
