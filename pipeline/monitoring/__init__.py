"""A worker's HTTP port and log: Prometheus metrics, the probes, and who may see the dashboard.

It offers `server.new_site`, `metrics.Metrics`, `health.Health` and `logs.worker_log`.
"""
