"""Makes the encrypted fields of a Protobuf schema read as not set."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FieldOptions

from .encryption import EncryptionRules, log_encrypted_fields

_FIRST_RESERVED_NUMBER = 19_000  # no schema may use the field numbers from here to 19,999
_OPTION_FILES = ("google/protobuf/descriptor.proto", "confluent/meta.proto")  # they describe no record
# Only strings and bytes are encrypted, also in a map or a wrapper.
_ENCRYPTABLE_TYPES = (FieldDescriptorProto.TYPE_STRING, FieldDescriptorProto.TYPE_BYTES)
_ENCRYPTABLE_TYPE_NAMES = ("Entry", ".StringValue", ".BytesValue", ".Variant")


def hide_encrypted_fields(files: list[Any], encryption: EncryptionRules) -> None:
    """Give each a reserved number, so that the library and the scanner both skip its bytes as an unknown field."""
    field_meta = import_module("confluent_kafka.schema_registry.confluent.meta_pb2").field_meta
    hidden_names = []
    for file in files:
        if file.name in _OPTION_FILES:
            continue
        for message_name, message in _walk_messages(file.package, file.message_type):
            number = _FIRST_RESERVED_NUMBER
            for field in message.field:
                if field.type not in _ENCRYPTABLE_TYPES and not field.type_name.endswith(_ENCRYPTABLE_TYPE_NAMES):
                    continue
                # The options are parsed again, because the extension may not have been registered before.
                options: Any = FieldOptions.FromString(field.options.SerializeToString())
                full_name = f"{message_name}.{field.name}"
                if encryption.covers_field(full_name, options.Extensions[field_meta].tags):
                    hidden_names.append(full_name)
                    field.number = number
                    number += 1
                    if field.label == field.LABEL_REQUIRED:
                        field.label = field.LABEL_OPTIONAL
    log_encrypted_fields(hidden_names)


def _walk_messages(scope: str, messages: Any) -> Iterator[tuple[str, Any]]:
    """These messages and those nested in them, with their full names, except for the entries of maps."""
    for message in messages:
        full_name = f"{scope}.{message.name}".removeprefix(".")
        if not message.options.map_entry:
            yield full_name, message
            yield from _walk_messages(full_name, message.nested_type)
