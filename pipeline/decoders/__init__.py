"""The wire formats other than plain JSON, and the schema registry's framing that says which one a value has.

It offers `ValueDecoder`. A new format is one module with an `engine.decode.Format`, and one line in `framing.py`.
"""

from .framing import SCHEMA_HEADER, SchemaErrors, ValueDecoder, find_topic_header, warm_up_formats
from .registry_http import RegistryAwayError

__all__ = ["SCHEMA_HEADER", "RegistryAwayError", "SchemaErrors", "ValueDecoder", "find_topic_header", "warm_up_formats"]
