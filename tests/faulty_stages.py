"""Bugs for the engine's stages, each triggered by one value. As a program it runs a worker that has them."""

from functools import partial, wraps

import numpy as np

from driftwell.models.core.actions import TRAIN
from driftwell.pipeline.engine import engine, learning
from driftwell.pipeline.engine.decode import by_record

# The values of the feature `a` that trigger them.
DECODE_BUG, TRAINING_BUG, ENCODE_BUG = -1.0, -2.0, -3.0


def add_check(set_attribute, module, name, is_triggered):
    """Make `module.name` raise after it has run, and so after it has changed the state, if `is_triggered`."""
    function = getattr(module, name)

    @wraps(function)
    def run_and_check(*arguments):
        result = function(*arguments)
        if is_triggered(*arguments):
            raise ArithmeticError(f"a bug in {name}")
        return result

    set_attribute(module, name, run_and_check)


def has_training_bug(model, key, route, policy, work, rows, results):
    trained_rows = rows[work.actions.actions[rows] & TRAIN > 0]
    starts, _, values, _ = work.batch.cells
    return TRAINING_BUG in values[starts[trained_rows]]


def has_encode_bug(results, records, *_):
    return np.isin(ENCODE_BUG, records.content.batch.cells.values)


def inject_bugs(set_attribute):
    inject = partial(add_check, set_attribute)
    inject(by_record, "from_records", lambda xs, _: {"a": DECODE_BUG} in xs)
    inject(learning, "run_model", has_training_bug)
    inject(engine, "encode", has_encode_bug)


if __name__ == "__main__":
    from driftwell.pipeline.cli.main import main

    inject_bugs(setattr)
    main()
