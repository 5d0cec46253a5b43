"""`driftwell forward`: other topics, merged by time and re-keyed, into an app's input topic, exactly once.

It offers `forwarder.Forwarder`.
"""
