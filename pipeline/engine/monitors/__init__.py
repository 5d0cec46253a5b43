"""Observers that need no labels: they watch every arriving row and its prediction, and raise events.

It offers `Monitors`, which gives a partition's `input_drift` and `answers` events.
"""

from .monitors import Monitors

__all__ = ["Monitors"]
