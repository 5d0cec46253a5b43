"""Record keys, which also name the models."""

Key = bytes | None
MAX_KEY_BYTES = 1_000


def key_to_text(key: Key) -> str | None:
    """Any bytes in a form that a snapshot can hold."""
    return None if key is None else key.decode("latin-1")


def key_from_text(text: str | None) -> Key:
    return None if text is None else text.encode("latin-1")
