"""The decoding stage: record values, in any wire format, to a batch of features, labels and ids.

It offers `decode`, and the `Format` that a wire format implements. `by_record.py` defines the result, and
`by_shape.py` gets the same result much faster for records that have the same fields.
"""

from .by_record import Content
from .formats import JSON, MAX_VALUE_BYTES, Format, Payloads, Value, compact_json, parse
from .stage import decode

__all__ = ["JSON", "MAX_VALUE_BYTES", "Content", "Format", "Payloads", "Value", "compact_json", "decode", "parse"]
