"""Streams with entities and late labels, and a driver that gives a learner their actions as the engine would."""

import numpy as np

from driftwell.models.core.actions import ARRIVE, REPORT, TRAIN, RowActions
from driftwell.models.core.batch import from_records


def payments(count, seed=1, customers=300, terminals=200):
    """Fraud is an amount far above the customer's usual, or any payment at a terminal while that is compromised."""
    rng = np.random.default_rng(seed)
    customer, terminal = rng.integers(customers, size=count), rng.integers(terminals, size=count)
    stolen = rng.random(count) < 0.015
    amounts = rng.lognormal(3, 1.2, customers)[customer] * rng.lognormal(0, 0.2, count) * np.where(stolen, 5, 1)
    compromised = (rng.random((count // 6000 + 1, terminals)) < 0.02)[np.arange(count) // 6000, terminal]
    columns = zip(customer.tolist(), terminal.tolist(), amounts.tolist(), strict=True)
    xs = [{"customer": f"c{who}", "terminal": f"t{where}", "amount": amount} for who, where, amount in columns]
    return xs, (stolen | compromised).astype(int).tolist()


class Late:
    """Each row's arrival, and its label `delay` rows later."""

    def __init__(self, xs, ys, delay, times=None):
        count = len(xs)
        turns = np.argsort(np.r_[2 * np.arange(count), 2 * np.arange(delay, count) + 1], kind="stable")
        rows, self.arrives = turns % count, turns < count
        labels = [None if arrives else ys[row] for row, arrives in zip(rows, self.arrives, strict=True)]
        self.batch, self.size = from_records([xs[row] for row in rows], labels), len(rows)
        actions = np.where(self.arrives, ARRIVE, REPORT | TRAIN).astype(np.uint8)
        times = np.full(len(rows), -1) if times is None else np.asarray(times, np.int64)[rows]
        self.actions = RowActions(actions, times, rows, np.zeros((count, 0), np.uint8))

    def run(self, learner, start=0, stop=None):
        """The probabilities at each arrival, by label, and the events."""
        order, said, events = np.arange(self.size)[start:stop], [], []
        while len(order):
            step = learner.step(self.batch, order, probabilities=True, actions=self.actions)
            done, order = order[: len(step.labels)], order[len(step.labels) :]
            table = step.answers.probabilities[self.arrives[done]].tolist()
            said += [dict(zip(learner.encoder.classes, row, strict=False)) for row in table]
            events += [event for _, event in step.events]
        return said, events


def scores(said, label=1):
    return np.array([row.get(label, 0.0) for row in said])


def predictions(said):
    return [max(row, key=row.get, default=None) for row in said]
