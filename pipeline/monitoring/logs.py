"""A worker's log: text or JSON on standard error, and short whatever the libraries have to say."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

from pythonjsonlogger.orjson import OrjsonFormatter

from ...models.errors import DriftwellError

_OURS = "driftwell"
_QUIET_SECONDS = 300.0


class _OnceInAWhile(logging.Filter):
    """In an outage, a library repeats itself many times a second."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith(_OURS) and not record.name.endswith("faust_internals"):
            return True
        origin = record.name, record.pathname, record.lineno
        if record.created < self._last.get(origin, -math.inf) + _QUIET_SECONDS:
            return False
        self._last[origin] = record.created
        return True


@contextmanager
def worker_log(form: str) -> Iterator[None]:
    """In JSON, the error that ends the block is logged here, so that every line parses."""
    handler = logging.StreamHandler()
    handler.addFilter(_OnceInAWhile())
    if form == "json":
        names = {"levelname": "level", "name": "logger", "exc_info": "exception"}
        handler.setFormatter(
            OrjsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp="time")
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger(_OURS).setLevel(logging.INFO)
    logging.getLogger("py.warnings").setLevel(logging.WARNING)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # the lag monitor reports an outage, once
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # it quotes a malformed request, token and all
    try:
        yield
    except Exception as error:
        if form != "json":
            raise
        logging.getLogger(_OURS).error("%s", error, exc_info=not isinstance(error, DriftwellError))
        raise SystemExit(1) from error
