"""What the probes answer."""

import time


class Health:
    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self.ready = False
        self.broker_answers = True
        self._waiting: int | None = None
        self._advanced_at = self._excused_at = self._looked_at = time.monotonic()

    @property
    def stalled(self) -> bool:
        """Every look for `stall_seconds` has found the broker there and work waiting, and none of it got done."""
        return self._looked_at - max(self._advanced_at, self._excused_at) > self._stall_seconds

    def advanced(self) -> None:
        """Something was committed, or a recovery got further."""
        self._advanced_at = time.monotonic()

    def looked(self, waiting: int | None) -> None:
        """`waiting` counts records, and is None if the broker did not say."""
        now = time.monotonic()
        if not (waiting and self._waiting):
            self._excused_at = now
        self._looked_at, self._waiting, self.broker_answers = now, waiting, waiting is not None
