"""Which fields a schema's `ENCRYPT` rules cover. Their ciphertext is noise to a model, so they count as missing."""

import logging
import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from ...models.errors import InvalidInputError

log = logging.getLogger(__name__)
INLINE_TAGS = "confluent:tags"  # a field's property in Avro and JSON Schema
_WILDCARDS = {"**": ".*", "*": "[^.]*", "?": "[^.]"}


class EncryptionRules(NamedTuple):
    tags: frozenset[str]  # of the encrypted fields
    name_patterns: list[re.Pattern[str]]  # of the fields that get one of these tags from the schema's metadata

    def covers_field(self, full_name: str, inline_tags: Iterable[str]) -> bool:
        has_tag = not self.tags.isdisjoint(inline_tags)
        return has_tag or any(pattern.fullmatch(full_name) for pattern in self.name_patterns)


def parse_encryption_rules(schema: dict[str, Any]) -> EncryptionRules | None:
    """From the registry's response. Raises `InvalidInputError` if the rules cover the whole record."""
    rule_set = schema.get("ruleSet") or {}
    tags: set[str] = set()
    for rule in [*(rule_set.get("domainRules") or []), *(rule_set.get("encodingRules") or [])]:
        if rule.get("type") not in ("ENCRYPT", "ENCRYPT_PAYLOAD") or rule.get("disabled") or rule.get("mode") == "READ":
            continue
        if rule["type"] == "ENCRYPT_PAYLOAD" or not rule.get("tags"):
            raise InvalidInputError(
                f"the schema's {rule['type']} rule {rule.get('name')} covers all fields; Driftwell does not decrypt"
            )
        tags.update(rule["tags"])
    if not tags:
        return None
    tags_by_pattern = (schema.get("metadata") or {}).get("tags") or {}
    patterns = [pattern for pattern, field_tags in tags_by_pattern.items() if not tags.isdisjoint(field_tags)]
    return EncryptionRules(frozenset(tags), [*map(_compile_pattern, patterns)])


def log_encrypted_fields(full_names: Collection[str]) -> None:
    if full_names:
        log.warning("These fields are encrypted, and count as missing: %s", ", ".join(sorted(full_names)))


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """`*` and `?` match within one part of a dotted name, and `**` across parts."""
    tokens = re.findall(r"\*\*|.", pattern.replace("**.*", "**"))
    return re.compile("".join(_WILDCARDS.get(token) or re.escape(token) for token in tokens))
