"""The engine: one partition's records in, and predictions, events and rejects out, deterministically and with no I/O.

Build a `RecordBatch`, give it to an `Engine` that runs under a `Policy`, and keep its state in a `CheckpointStore`.
"""

from .cache import ModelCache, ModelEntry
from .checkpoints import CHUNK_BYTES, Checkpoint, CheckpointStore, Chunk, IncompleteError, key_prefix
from .decode import MAX_VALUE_BYTES, Value, compact_json, parse
from .encode import MAX_MESSAGE_BYTES, Output, Outputs, with_key
from .engine import Engine, Processed
from .failures import ENVIRONMENT_ERRORS
from .fields import finder, id_finder
from .isolation import Isolator
from .join import LabelJoin
from .keys import MAX_KEY_BYTES, Key
from .policy import Policy, consequences, learner_name
from .records import RecordBatch
from .routes import NO_ROUTE, RECORD_KEY, Route

__all__ = [
    "CHUNK_BYTES",
    "ENVIRONMENT_ERRORS",
    "MAX_KEY_BYTES",
    "MAX_MESSAGE_BYTES",
    "MAX_VALUE_BYTES",
    "NO_ROUTE",
    "RECORD_KEY",
    "Checkpoint",
    "CheckpointStore",
    "Chunk",
    "Engine",
    "IncompleteError",
    "Isolator",
    "Key",
    "LabelJoin",
    "ModelCache",
    "ModelEntry",
    "Output",
    "Outputs",
    "Policy",
    "Processed",
    "RecordBatch",
    "Route",
    "Value",
    "compact_json",
    "consequences",
    "finder",
    "id_finder",
    "key_prefix",
    "learner_name",
    "parse",
    "with_key",
]
