"""The error that sources raise."""

from ..models.errors import DriftwellError


class SourceError(DriftwellError):
    """A source that cannot be found, read or written."""
