"""Which unexpected exceptions a record can be rejected for, and how its reject names them."""

from ...models.errors import SnapshotError

# These depend on the machine or on the stored state, so another run might not repeat them for the same record.
ENVIRONMENT_ERRORS = MemoryError, OSError, SnapshotError


def describe_failure(error: Exception) -> str:
    """The reason for a reject. It is valid UTF-8, whatever the exception quotes."""
    reason = f"Driftwell failed on this record with {type(error).__name__}: {error}"
    return reason.encode(errors="backslashreplace").decode()
