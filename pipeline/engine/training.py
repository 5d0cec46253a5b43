"""How one model takes its rows of a training batch: it predicts, the route decides, it learns, and it is scored."""

import math

from ...models import InvalidInputError
from ...models.core.actions import ARRIVE, NO_MEMO, TRAIN
from ...models.core.arrays import Array
from ...models.core.batch import token_of
from ...models.core.jit import kernel
from ...models.core.reasons import Explaining
from ...models.core.rows import NO_CLASS, Answers
from .decide import AlertQuota, abstain, class_index, decide
from .key_model import KeyModel
from .keys import Key
from .metrics import MOST_CLASSES_LISTED, counted, metrics_event
from .policy import Policy
from .results import ABSTAINED, Predictions, RaisedEvent, Results, TrainingBatch
from .routes import Route

_LOOKAHEAD = 4096  # rows


def run_model(
    model: KeyModel, key: Key, route: Route, policy: Policy, work: TrainingBatch, rows: Array, results: Results
) -> bool:
    """Take these rows in order, and put what became of them in `results`. Returns whether the model changed."""
    learner, every, learnt_before = model.learner, policy.metrics_every, model.learner.n_learnt
    if not learner.observes_arrivals and len(work.published):
        rows = rows[work.actions.actions[rows] & (ARRIVE | TRAIN) > 0]
    model.quota = (model.quota or AlertQuota()) if route.alert_rate else None
    wants_probabilities = policy.probabilities or route.positive is not None or route.explain > 0
    while len(rows):
        before = learner.n_learnt
        # A model that has been told only of the exceptions would take every row for one.
        one_sided = route.label_on_expiry is not None and class_index(route.label_on_expiry, learner) is None
        one_sided |= model.is_first_label_late and len(learner.encoder.classes) == 1
        explaining, some = _explaining(model, route, rows, work.actions.actions)
        try:
            step = learner.step(
                work.batch, some, every - before % every, wants_probabilities, False, work.actions, explaining
            )
        except InvalidInputError as error:
            results.rejects[int(rows[0])], results.learnt_before_reject[int(rows[0])] = str(error), before
            rows = rows[1:]
            continue
        done, rows = rows[: len(step.labels)], rows[len(step.labels) :]
        if one_sided:
            abstain(step.answers)
        _publish(model, step.answers, route, work, done, results)
        for row, causes in explaining.causes.items() if explaining else ():
            published = results.predictions.labels[row] if work.actions.actions[row] & ARRIVE else ABSTAINED
            if published != ABSTAINED and (route.positive is None or published == token_of(route.positive)):
                results.causes[row] = causes
        if policy.probabilities:
            _list_probabilities(model, step.answers, done, results)
        results.events += [RaisedEvent(int(done[position]), key, event) for position, event in step.events]
        if learner.n_learnt > before:
            if before == 0 and route.label_on_expiry is None:  # a new class takes a step of one row
                model.is_first_label_late = not work.actions.actions[done[0]] & ARRIVE
            model.tally = counted(model.tally, len(learner.encoder.classes), step.labels, step.answers.predictions)
            if learner.n_learnt % every == 0:
                results.events.append(RaisedEvent(int(done[-1]), key, metrics_event(learner, model.tally)))
                model.tally.fill(0)
    results.labels.update(zip(learner.encoder.class_tokens.tolist(), learner.encoder.classes, strict=True))
    return learner.n_learnt > learnt_before or learner.observes_arrivals or model.quota is not None


def _explaining(model: KeyModel, route: Route, rows: Array, actions: Array) -> tuple[Explaining | None, Array]:
    """Which rows the next step must explain, so as to cover all that the route may flag; and the rows for that step."""
    if not route.explain or route.positive is None:
        return Explaining() if route.explain else None, rows
    if (positive := class_index(route.positive, model.learner)) is None:
        return None, rows
    least = math.inf if route.threshold is None else route.threshold
    if model.quota and route.alert_rate:
        arrivals = (actions[rows[:_LOOKAHEAD]] & ARRIVE).cumsum()
        rows = rows[: arrivals.searchsorted(1 + len(model.quota.recent) // 6, "right")]  # so that the bound is close
        least = max(model.quota.lowest_threshold(route.alert_rate, int(arrivals[len(rows) - 1])), route.threshold or 0)
    return Explaining(positive, least - 1e-5), rows  # scores are rounded before they are compared


def _publish(
    model: KeyModel, answers: Answers, route: Route, work: TrainingBatch, rows: Array, results: Results
) -> None:
    actions, memo_of = work.actions.actions, work.actions.memo_of
    if route.positive is not None:
        positive = class_index(route.positive, model.learner)
        results.predictions.scores[rows] = decide(answers, actions[rows] & ARRIVE > 0, positive, route, model.quota)
    columns = answers.predictions, answers.confidence, answers.concepts
    tokens = model.learner.encoder.class_tokens
    _copy_answers(*columns, tokens, rows, actions, memo_of, work.published, results.predictions)


def _list_probabilities(model: KeyModel, answers: Answers, rows: Array, results: Results) -> None:
    for row, shares in zip(rows.tolist(), answers.probabilities.tolist(), strict=False):
        pairs = zip(shares if any(shares) else [], model.learner.encoder.classes, strict=False)
        ranked = sorted(pairs, key=lambda pair: -pair[0])[:MOST_CLASSES_LISTED]
        results.probabilities[row] = [{"label": label, "probability": share} for share, label in ranked]


@kernel
def _copy_answers(
    classes: Array,
    confidence: Array,
    concepts: Array,
    tokens: Array,
    rows: Array,
    actions: Array,
    memo_of: Array,
    published: Array,
    predictions: Predictions,
) -> None:
    """Copy a step's answers to their rows. A held row is scored by what was published, so that replaces its answer."""
    for position in range(len(rows)):
        row, memo = rows[position], memo_of[rows[position]]
        if actions[row] & ARRIVE:
            predictions.labels[row] = ABSTAINED if classes[position] == NO_CLASS else tokens[classes[position]]
            predictions.confidence[row], predictions.concepts[row] = confidence[position], concepts[position]
            if memo != NO_MEMO:
                published[memo] = predictions.labels[row]
        elif actions[row] & TRAIN:
            predictions.labels[row], classes[position] = published[memo], NO_CLASS
            for index in range(len(tokens)):
                if tokens[index] == published[memo]:
                    classes[position] = index
