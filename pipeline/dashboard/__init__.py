"""The worker's dashboard: a page that shows the whole app, from its output topics and its group's offsets.

It offers `dashboard_routes`, and the `Follower` that reads Kafka for them. The page itself is in `static/`.
"""
