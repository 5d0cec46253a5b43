"""Processing that survives an unexpected exception in a stage, by rejecting the one record that causes it.

After an exception the engine is in an unknown state. So it is saved after each part of a batch, restored after a
failure, and the part is bisected. The outputs are those of processing the records one by one.
"""

from collections import Counter
from collections.abc import Iterator

from .checkpoints import CheckpointStore
from .encode import Output, Outputs
from .engine import Engine, Processed, Source
from .failures import ENVIRONMENT_ERRORS, describe_failure
from .records import RecordBatch


class Isolator:
    """Runs one partition's engine. A failure replaces `engine` with a restored copy."""

    def __init__(self, engine: Engine, source: Source) -> None:
        self.engine = engine
        self.failure_count = 0  # of the records that an exception has been traced to
        self._source = source
        self._store = CheckpointStore(engine.partition, [])
        self._digest = ""

    def process(self, records: RecordBatch) -> Processed:
        self._save()
        parts = self._process_parts(records.under(self.engine.policy))
        return _concatenate(list(parts))

    def _process_parts(self, records: RecordBatch) -> Iterator[Processed]:
        result = self._try_to_process(records)
        if isinstance(result, Processed):
            yield result
        elif len(records) > 1:
            for half in records.split(records.offsets[len(records) // 2]):
                yield from self._process_parts(half)
        else:
            self.failure_count += 1
            yield self._process_failing_record(records)

    def _process_failing_record(self, record: RecordBatch) -> Processed:
        """The cause may be a held row whose turn has come. Then only that row is left out."""
        self.engine.models.isolates_held_rows = True
        result = self._try_to_process(record)
        self.engine.models.isolates_held_rows = False
        if isinstance(result, Exception):
            result = self.engine.process(record.reject_all(describe_failure(result)), self._source)
            self._save()
        return result

    def _try_to_process(self, records: RecordBatch) -> Processed | Exception:
        """Saving is part of the attempt, since a record may leave a state that cannot be stored."""
        try:
            processed = self.engine.process(records, self._source)
            self._save()
        except ENVIRONMENT_ERRORS:
            raise
        except Exception as error:
            self.engine.close()
            self.engine, _ = self._store.load(self._digest, self.engine.models.cache)
            return error
        return processed

    def _save(self) -> None:
        self._digest = self._store.save(self.engine, 0).digest


def _concatenate(parts: list[Processed]) -> Processed:
    """The result for consecutive batches as one."""
    topics = [([], [], [], []) for _ in Outputs._fields]
    counts = Counter[str]()
    events = []
    warnings = []
    for part in parts:
        for (rows, values, keys, timestamps), output in zip(topics, part.outputs, strict=True):
            rows += [counts["records"] + row for row in output.rows]
            values += output.values
            keys += output.keys
            timestamps += output.timestamps
        counts.update(part.counts)
        events += part.events
        warnings += part.warnings
    return Processed(Outputs(*(Output(*columns) for columns in topics)), dict(counts), events, warnings)
