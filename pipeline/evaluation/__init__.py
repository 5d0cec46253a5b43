"""Backtests: a source through the worker's own engine with no broker, its scores, and the papers' experiments.

`evaluate` is the one call for a whole source. `Evaluation` takes one `Input` at a time.
"""

from .backtest import evaluate
from .inputs import Input
from .run import Evaluation

__all__ = ["Evaluation", "Input", "evaluate"]
