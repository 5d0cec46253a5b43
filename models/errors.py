"""The errors that users can put right. The command line prints each as one line."""


class DriftwellError(Exception):
    """Something that the user can put right; the message says what."""


class InvalidInputError(DriftwellError, ValueError):
    """A row or a parameter that a learner cannot take."""


class SnapshotError(DriftwellError):
    """Saved state that is damaged, foreign or of a newer format."""


class InputWarning(UserWarning):
    """Rows that a learner takes, but that look like a mistake. Python's calls give it for each `warning` event."""
