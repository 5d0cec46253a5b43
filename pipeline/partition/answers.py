"""Every output names the app and the input record that it answers, so the outputs show how far a partition has got."""

from typing import Any

import orjson

from ..settings import Settings


def source_of(settings: Settings) -> dict[str, str]:
    """The fields with which an output names its app and its input."""
    return {"app": settings.app, "topic": settings.topic("examples")}


def answered_offset(settings: Settings, partition: int, record: Any) -> int | None:
    """The input offset at which an output was written, or None unless it answers this app's partition."""
    try:
        message = orjson.loads(record.value())
        is_ours = source_of(settings).items() <= message.items()
        if is_ours and message["partition"] == partition:
            return int(message.get("rejected_at", message["offset"]))
    except ValueError, TypeError, KeyError, AttributeError:
        pass  # anyone may write to a topic
    return None
