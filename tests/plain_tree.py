"""A slow, obvious Hoeffding tree. Its leaves keep their rows and work everything out from them afresh."""

import math
from collections import Counter

import numpy as np


def entropy(weights):
    total = sum(weights.values())
    return -sum(weight * math.log2(weight / total) for weight in weights.values() if weight > 0)


class Node:
    def __init__(self, weights=()):
        self.weights, self.rows, self.children = Counter(weights), [], None
        self.origin, self.width, self.step, self.floor = {}, {}, {}, {}

    def values(self, name, label):
        return [x[name] for x, y in self.rows if y == label and name in x]

    def leaf_for(self, x):
        node = self
        while node.children:
            node = node.children.get(node.branch_of(x[node.name]) if node.name in x else None, node.default_branch)
        return node

    def probabilities(self, x):
        logs = {}
        for label, weight in self.weights.items():
            if weight > 0:
                logs[label] = math.log(weight) + sum(self._log_likelihood(name, x[name], label) for name in x)
        probabilities = {label: math.exp(log - max(logs.values())) for label, log in logs.items()}
        return {label: probability / sum(probabilities.values()) for label, probability in probabilities.items()}

    def _log_likelihood(self, name, value, label):
        seen = self.values(name, label)
        if isinstance(value, int):  # a category's code
            cardinality = max((x[name] + 1 for x, _ in self.rows if name in x), default=0)
            return math.log((seen.count(value) + 1) / (len(seen) + cardinality)) if value < cardinality else 0
        if name not in self.width:
            return 0
        mean, variance = self.origin[name], self.width[name] ** 2
        if seen:
            mean, variance = np.mean(seen), (np.var(seen, ddof=1) if len(seen) > 1 else 0) + self.floor[name, label]
        return -0.5 * (math.log(variance) + (value - mean) ** 2 / variance)

    def learn(self, x, y):
        self.weights[y] += 1
        self.rows.append((x, y))
        for name, value in x.items():
            if isinstance(value, float) and (offset := abs(value - self.origin.setdefault(name, value))):
                if offset > self.width.get(name, 0):
                    self.width[name] = offset / 0.75
                    self.step.setdefault(name, offset)
                    self._set_floor(name, self.weights)
                self.step[name] = min(self.step[name], offset)
            if name in self.width:
                self._set_floor(name, [y])

    def _set_floor(self, name, labels):
        for label in labels:
            seen, floor = self.values(name, label), 1e-4 * self.width[name] ** 2
            if len(set(seen)) > 1:
                floor = np.clip(np.var(seen, ddof=1) + floor * (50 / (len(seen) - 1)) ** 2, 1e-4 * floor, floor)
            self.floor[name, label] = floor + self.step[name] ** 2 / 12

    def tests(self, name):
        """Each way to split on a feature, as a rule and the class weights of its branches."""
        seen = {label: self.values(name, label) for label in self.weights}
        everything = [value for values in seen.values() for value in values]
        if isinstance(everything[0], int):
            rules = [lambda code: code] + [lambda code, one=one: code != one for one in sorted(set(everything))]
            for rule, branches in zip(rules, [range(max(everything) + 1)] + [(0, 1)] * len(rules), strict=False):
                yield rule, {b: {c: sum(rule(v) == b for v in values) for c, values in seen.items()} for b in branches}
            return
        thresholds = [*np.linspace(min(everything), max(everything), 12)[1:-1]]
        if narrow := [values for values in seen.values() if values and 0 < np.ptp(values) < np.ptp(everything) / 11]:
            values = max(narrow, key=len)
            thresholds += [min(values) - np.ptp(values) / 1000, max(values) + np.ptp(values) / 1000]
        for threshold in thresholds:
            below = {label: weight_below(values, threshold) for label, values in seen.items()}
            above = {label: len(values) - below[label] for label, values in seen.items()}
            yield (lambda value, threshold=threshold: value > threshold), {0: below, 1: above}

    def try_split(self, confidence, tie):
        best = []
        for name in sorted({name for x, _ in self.rows for name in x}):
            present = Counter(y for x, y in self.rows if name in x)
            options = [
                (round(entropy(present) - sum(map(entropy, branches.values())), 8), name, rule, branches)
                for rule, branches in self.tests(name)
                if sum(sum(branch.values()) > 0.01 * present.total() for branch in branches.values()) >= 2
            ]
            best += [max(options, key=lambda option: option[0])] if options else []
        best.sort(key=lambda option: -option[0])
        rows = max(Counter(name for x, _ in self.rows for name in x).values())
        first, second, *_ = [max(option[0], 0) / rows for option in best] + [0, 0]
        classes = sum(weight > 0 for weight in self.weights.values())
        bound = math.log2(classes) * math.sqrt(math.log(1 / confidence) / (2 * self.weights.total()))
        if first > 1e-10 and (first - second > bound or bound < tie):
            _, self.name, self.branch_of, branches = best[0]
            present = Counter(y for x, y in self.rows if self.name in x)
            shares = {label: count / present.total() for label, count in present.items()}
            self.children = {b: Node(weights if any(weights.values()) else shares) for b, weights in branches.items()}
            self.default_branch = self.children[max(branches, key=lambda branch: sum(branches[branch].values()))]


def weight_below(values, threshold):
    if not values or threshold < min(values):
        return 0
    if threshold >= max(values):
        return len(values)
    return len(values) * 0.5 * (1 + math.erf((threshold - np.mean(values)) / (np.std(values, ddof=1) * math.sqrt(2))))


class PlainTree:
    """Rows are dicts, with floats for numbers and ints for categories."""

    def __init__(self, grace_period=200, split_confidence=1e-7, tie_threshold=0.05):
        self.root, self.grace_period, self.rule = Node(), grace_period, (split_confidence, tie_threshold)

    def probabilities(self, x):
        return self.root.leaf_for(x).probabilities(x)

    def learn(self, x, y):
        leaf = self.root.leaf_for(x)
        leaf.learn(x, y)
        if len(leaf.rows) % self.grace_period == 0:
            leaf.try_split(*self.rule)
