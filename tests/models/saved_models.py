"""The models that each release saved, and the rows that they learnt.

`python -m tests.models.saved_models` writes `saved-VERSION/` for the installed release. Those files never change, and
must open in every later release.
"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np

from driftwell.models import LEARNERS, Auto

RELEASES = "0.2.0", "0.3.0"  # which wrote formats 1 and 2
SAVED_AFTER = 6700  # in the middle of the third change, so that every part of a model is in use
PAYMENT_ROWS = 20_000
PARAMETERS = {
    "cdcms": {"ensemble_size": 3, "memory_multiplier": 2},
    "droplets": {"max_spheres": 200, "volume_samples": 100},
    "ozabag": {"ensemble_size": 3},
    "oaue": {"ensemble_size": 3},
    "ddd": {"ensemble_size": 3},
}


def get_release_directory(release):
    return Path(__file__).with_name(f"saved-{release}")


def rows():
    """Three classes, numbers and categories, gaps, a feature that comes late, and a rule that keeps reversing."""
    rng, xs, ys = np.random.RandomState(1), [], []
    for row in range(9000):
        a, b, shop, noise = rng.randint(100, size=4).tolist()
        xs.append({"a": a, "b": b / 4 if noise % 10 else None, "shop": f"s{shop % 5}"})
        if row >= 3000:
            xs[-1]["late"] = noise % 3
        ys.append("other" if shop % 5 == 0 else ["low", "high"][(a > 50) ^ (row // 2200 % 2)])
    return xs, ys


def make_payments(row_count):
    """Rows with a number, two ids and a text. The label depends on the terminal, the amount and one word."""
    rng = np.random.RandomState(2)
    xs = []
    ys = []
    for _ in range(row_count):
        amount, card, terminal, item = rng.randint([500, 150, 80, 9]).tolist()
        goods = "gift card" if item == 0 else f"item{item} in store"
        xs.append({"amount": amount, "card": f"c{card}", "terminal": f"t{terminal}", "note": f"paid for {goods}"})
        is_fraud = terminal % 16 == 0 or (amount // 50 + item) % 9 == 0
        ys.append("fraud" if is_fraud else "ok")
    return xs, ys


def describe(model, xs, ys):
    """What a saved model holds and predicts, and how well it learns the rows of `xs` that follow those it has."""
    xs = xs[model.n_learnt :]
    ys = ys[model.n_learnt :]
    held = {"n_learnt": model.n_learnt, "concept": model.concept, "remembered": model.remembered}
    probabilities = model.predict_proba(xs[:60]).round(4).tolist()
    outcome = model.test_then_train(xs, ys)
    return {
        "held": held,
        "probabilities": probabilities,
        "hits": sum(prediction == y for prediction, y in zip(outcome.predictions, ys, strict=True)),
        "events": [[event["type"], event["concept"]] for event in outcome.events if event["type"] != "warning"],
    }


def train_until_slow_fit(xs, ys):
    """An `auto` whose slow trees are in service, and whose next slow fit is under way."""
    model = Auto()
    for x, y in zip(xs, ys, strict=True):
        model.learn_one(x, y)
        if model.slow.booster and model.slow.fit:
            return model
    raise AssertionError(f"no slow fit was under way within {len(xs)} rows")


def write_models(output_directory):
    xs, ys = rows()
    cases = {}
    for name, cls in LEARNERS.items():
        model = cls(**PARAMETERS.get(name, {})).partial_fit(xs[:SAVED_AFTER], ys[:SAVED_AFTER])
        cases[name] = model, xs, ys
    xs, ys = make_payments(PAYMENT_ROWS)
    cases["auto-payments"] = train_until_slow_fit(xs, ys), xs, ys
    output_directory.mkdir()
    for name, (model, xs, ys) in cases.items():
        model.save(output_directory / f"{name}.driftwell")
        (output_directory / f"{name}.json").write_text(json.dumps(describe(model, xs, ys)) + "\n")


if __name__ == "__main__":
    write_models(get_release_directory(version("driftwell")))
