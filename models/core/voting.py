"""Weighted voting and faded accuracy, for the kernels of every learner."""

from typing import Any

from .arrays import Array
from .jit import inlined
from .rows import NO_CLASS, Answers

# A record with these fields holds a faded accuracy.
FADED = {"hits": "f8", "trials": "f8"}


@inlined
def fade(score: Any, hit: bool, fading: float) -> None:
    """Add one trial to a faded accuracy."""
    score["hits"] = hit + fading * score["hits"]
    score["trials"] = 1.0 + fading * score["trials"]


@inlined
def accuracy(score: Any) -> float:
    """A faded accuracy's value. It is never quite zero, so that it can weigh a vote before the first trial."""
    return (score["hits"] + 1e-9) / (score["trials"] + 2e-9)


@inlined
def clear(votes: Array) -> None:
    for label in range(len(votes)):
        votes[label] = 0.0


@inlined
def add_vote(votes: Array, prediction: Array, weight: float) -> int:
    """Add a model's prediction to the votes, normalised and weighted. Returns the class that the model favours."""
    top, scale = top_class(prediction)
    for label in range(len(votes)):
        votes[label] += weight * scale * prediction[label]
    return top


@inlined
def top_class(votes: Array) -> tuple[int, float]:
    """The first of the leading classes (NO_CLASS if nobody voted), and the factor that makes the votes sum to 1."""
    total, most, top = 0.0, 0.0, NO_CLASS
    for label in range(len(votes)):
        total += votes[label]
        top = label if votes[label] > most else top
        most = max(most, votes[label])
    return top, 1.0 / total if total > 0.0 else 0.0


@inlined
def answer(answers: Answers, row: int, votes: Array) -> None:
    """Write a row's prediction, confidence and probabilities from the votes for each class."""
    top, scale = top_class(votes)
    answers.predictions[row] = top
    answers.confidence[row] = 0.0 if top == NO_CLASS else min(votes[top] * scale, 1.0)
    if len(answers.probabilities):
        for label in range(len(votes)):
            answers.probabilities[row, label] = min(votes[label] * scale, 1.0)
