"""The error of predicting too early, in its own module so that scikit-learn is imported only when it is raised."""

from sklearn.exceptions import NotFittedError

from ..errors import InvalidInputError


class NothingLearntError(InvalidInputError, NotFittedError):
    """A call that cannot abstain was made before any label."""
