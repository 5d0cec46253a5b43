"""Drift detection.

It offers the `detectors` ADWIN, DDM and EDDM, a `change_point` test, and the `monitor` that turns alarms into events.
"""
