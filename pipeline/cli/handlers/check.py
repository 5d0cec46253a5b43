"""`driftwell worker --check`: the latest records through an engine of its own. It writes nothing to Kafka."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from ....models import DriftwellError
from ....models.core.actions import REPORT
from ....models.core.batch import CATEGORICAL, UNLABELLED, WORD
from ...engine import Engine, Key, Policy, RecordBatch, learner_name
from ...engine.learning import new_model
from ...engine.quality import KEYS_FIX
from ...partition import latest_batches
from ...settings import Settings
from .tables import print_table, shown

_RECORDS = 2_000  # of each partition
_MOST_LISTED = 8


@dataclass
class Findings:
    """What the records that were checked have shown."""

    kinds: Counter[str] = field(default_factory=Counter)
    models: Counter[Key] = field(default_factory=Counter)
    routes: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    features: Counter[tuple[str, int]] = field(default_factory=Counter)  # by name and kind
    examples: dict[str, Any] = field(default_factory=dict)  # a value of each feature
    rejects: Counter[str] = field(default_factory=Counter)
    warnings: dict[tuple[str, str | None], str] = field(default_factory=dict)
    matched: int = 0  # late labels that met their features

    def add(self, records: RecordBatch, policy: Policy, partition: int) -> None:
        run, batch, content = Engine(partition, policy).run(records), records.content.batch, records.content
        results = run.results
        invalid = {
            row: reason for row, reason in results.rejects.items() if row in batch.invalid or row not in content.ids
        }
        self.rejects.update(invalid.values())
        self.warnings |= {
            (event["cause"], event["feature"]): event["message"]
            for *_, event in results.events
            # The features of these labels may lie before the records that were read.
            if event["type"] == "warning" and event["cause"] != "label_without_features"
        }
        self.matched += len({*run.work.record_of[run.work.rows_with(REPORT)].tolist()} & {*content.label_only})
        late, (starts, features, values, labels) = set(content.label_only), batch.cells
        for row, model in enumerate(policy.model_keys(records.keys)):
            if row in invalid:
                continue
            self.models[model] += 1
            self.routes[policy.route_of(records.keys[row]).keys] += 1
            if labelled := labels[row] != UNLABELLED:
                self.labels[orjson.dumps(batch.labels[int(labels[row])]).decode()] += 1
            if row in late:
                self.kinds["late labels"] += 1
                continue
            held = row in content.ids and policy.hold_seconds != 0
            self.kinds["with a label" if labelled else "held for a label" if held else "only predicted"] += 1
            cells = slice(starts[row], starts[row + 1])
            tokens = features[cells][~np.isnan(values[cells])].tolist()
            found = [(batch.names[token & ~CATEGORICAL], token & CATEGORICAL) for token in tokens if not token & WORD]
            if not all(map(self.features.__contains__, found)):
                self.examples = self.examples | {
                    name: value for name, value in content.features_of([row])[0].items() if value is not None
                }
            self.features.update(found)


def check(settings: Settings) -> None:
    topic, policy = settings.topic("examples"), settings.policy
    latest, findings = latest_batches(settings, _RECORDS), Findings()
    for partition, records in latest.items():
        findings.add(records, policy, partition)
    if not latest:
        raise DriftwellError(f"{topic} has no records to check")
    _print(findings, topic, policy)
    if not findings.features:
        raise DriftwellError("none of these records has features to learn from")


def _print(findings: Findings, topic: str, policy: Policy) -> None:
    print(
        f"The latest {findings.kinds.total() + findings.rejects.total():,} records of {topic}. Nothing was written.\n"
    )
    models = Counter[str]()
    for key, count in findings.models.most_common(_MOST_LISTED):
        name = "one for each partition" if key is None else key.decode(errors="backslashreplace")
        models[f"{name} ({learner_name(new_model(policy.route_of(key), policy).live().learner)})"] = count
    print("records:", _listed(findings.kinds + Counter(rejected=findings.rejects.total())))
    print("labels: ", _listed(findings.labels))
    print("models: ", _listed(models, len(findings.models)), end="\n\n")
    rows = [
        (name, "category" if kind else "number", count, repr(findings.examples.get(name))[:40])
        for (name, kind), count in sorted(findings.features.items())
    ]
    if rows:
        print_table(["feature", "kind", "records", "example"], rows)

    notes = [f"rejected {count:,}: {reason}" for reason, count in findings.rejects.most_common(_MOST_LISTED)]
    notes += [f"warning: {message}" for message in findings.warnings.values()]
    notes += [f"warning: No key matches the route {r.keys!r}" for r in policy.routes if r.keys not in findings.routes]
    if (
        len(findings.models) > max(50, 0.95 * findings.models.total())
        and ("keys_seen_once", None) not in findings.warnings
    ):
        notes.append(f"warning: Nearly every record has a key of its own. {KEYS_FIX}")
    if findings.kinds["late labels"] and not findings.matched:
        notes.append("No late label met its features. Unless those are all older, check the keys and the route's id")
    if findings.features and not findings.labels:
        notes.append("warning: No record has a label. If they should, name its field with the route's label")
    if notes:
        print("", *map(shown, notes), sep="\n")


def _listed(counts: Counter[str], distinct: int = 0) -> str:
    parts = [f"{count:,} {shown(name)}" for name, count in counts.most_common(_MOST_LISTED)]
    more = max(distinct, len(counts)) - len(parts)
    return ", ".join(parts + [f"and {more:,} more"] * (more > 0)) or "none"
