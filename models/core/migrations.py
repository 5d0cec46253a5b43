"""Every change to a stored type, so that whatever any release has written still opens.

- A new field that an older reader can do without needs only a default. That reader skips it.
- Any other change needs a step here. It raises the type's version, and an older reader then refuses the object.
- A record type never changes its layout. Define a new one, keep the old one, and convert in a step.

A step changes an object's fields in place. Arrays are built; a nested object is still a dict with its stored name
under "$", and its own steps run later. Steps import no class, so they hold however the classes change.

A checkpoint's manifest, its pages and the held rows of format 1 are plain dicts and lists. The `upgrade_` functions
bring those up to date.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Fields = dict[str, Any]
Step = Callable[[Fields], None]

# The stored names that 0.2.0 used, of classes and of records. None of them may be used again.
RENAMED = {
    "Concepts": "DriftMonitor",
    "Grove": "TreePool",
    "Ledger": "Weighting",
    "Recollection": "ModelRepository",
    "Witness": "ReferenceModel",
    "auto_clock": "auto_counters",
    "cdcms_clock": "cdcms_counters",
    "change_tally": "change_point_summary",
    "droplets_clock": "droplets_counters",
    "forest_head": "forest_header",
    "mistake": "change_point_error",
    "oaue_clock": "oaue_counters",
    "team": "sub_ensemble",
    "teams_clock": "sub_ensemble_counters",
}
# The record types that only earlier releases wrote, by stored name.
RETIRED_RECORDS = {
    "ticket": np.dtype([("high", "i8"), ("low", "i8"), ("time", "i8"), ("size", "i8")]),
    "waitlist_clock": np.dtype([("now", "i8"), ("strays", "i8")]),
    "watermark": np.dtype([(name, "i8") for name in ("now", "seen", "next_median", "behind", "run", "extra_run")]),
}
# The classes that only earlier releases wrote. Their objects are read as None.
RETIRED_CLASSES = {"IdleClock", "Watermark"}
_NO_TIME = -1


def renaming(then: Step | None = None, /, **old_to_new: str) -> Step:
    """A step that renames fields, and may then do more."""

    def step(fields: Fields) -> None:
        fields.update({new: fields.pop(old) for old, new in old_to_new.items() if old in fields})
        if then:
            then(fields)

    return step


def _add_change_point(cdcms: Fields) -> None:
    """0.2.0 made the test at the first row, so a model may lack it."""
    if cdcms.get("errors") is None:
        cdcms.pop("errors", None)
        cdcms["labels_seen"] = np.array([cdcms["n_learnt"]])


def _add_monitor(learner: Fields) -> None:
    """Droplets, DDD, DP and RCD counted their alarms themselves."""
    changes = learner.get("changes", 0)
    alarms = {"last_alarm": learner["last_alarm"], "change_began": learner["change_began"]}
    learner["monitor"] = {"$": "DriftMonitor", "current": changes, "count": changes + 1, **alarms}


def _add_calibration(learner: Fields) -> None:
    """The last column says that answers are uncalibrated until the next labels."""
    learner["calibration"] = np.tile(np.eye(7)[-1], (len(learner["encoder"]["classes"]), 1))


def _add_calibration_and_sparsity(learner: Fields) -> None:
    _add_calibration(learner)
    only_ones = np.zeros(len(learner["encoder"]["numeric"]), bool)
    learner["sparsity"] = {"$": "Sparsity", "only_ones": only_ones, "surplus": np.zeros(1)}


def _add_long_memory(auto: Fields) -> None:
    """The new parts start blank, and take half of the budget."""
    auto["history"]["max_bytes"] //= 2
    monitor = auto["repository"].get("monitor") or auto["repository"]["concepts"]
    monitor["max_bytes"] //= 2
    classes = len(auto["encoder"]["classes"])
    auto["shares"] = {"$": "ClassShares", "classes": np.zeros((classes, 5)), "run": np.zeros(3, np.int64)}


def _add_curvature(stacker: Fields) -> None:
    """The slow weights go on from where they are, and the lanes from 11 to 14 are new."""
    learning = stacker.pop("rates")[1] > 0
    learning[11:15] = learning.any()
    stacker["learning"], stacker["counts"] = learning.astype(np.float32), np.zeros(3)
    stacker["gradient"], stacker["curvature"] = np.zeros(16, np.float32), np.zeros((16, 16), np.float32)


def _drop_deadlines(head: Fields) -> None:
    """The deadlines moved into the scans, which start afresh. The watermarks gave way to the engine's clock."""
    head["ended_counts"] = [ended_count for ended_count, _ in head.pop("totals")]


_TREES = {"grove": "tree_pool"}
_SUB_ENSEMBLES = _TREES | {"teams": "sub_ensembles", "clock": "counters"}
_DETECTING = renaming(_add_monitor, **_SUB_ENSEMBLES, watch="detector_state")

# By stored name. The first step takes version 1 to version 2. Add new steps at the end of a list.
STEPS: dict[str, list[Step]] = {
    # Shared parts.
    "ChangePoint": [renaming(mistakes="errors", tally="summary")],
    "DriftMonitor": [renaming(witnesses="references")],
    "ReferenceModel": [renaming(tree="model")],
    # Auto.
    "Auto": [renaming(clock="counters", memory="repository", knots="calibration"), _add_long_memory],
    "Cuts": [renaming(stand_ins="imputed")],
    "ModelRepository": [renaming(concepts="monitor")],
    "Schedule": [renaming(paid="budget_at")],
    "Stacker": [renaming(trust="fast_share"), _add_curvature],
    # The other learners.
    "CDCMS": [
        renaming(_add_change_point, **_TREES, clock="counters", watch="detector_state", concepts="monitor"),
        _add_calibration_and_sparsity,
    ],
    "DDD": [_DETECTING, _add_calibration_and_sparsity],
    "DiversityPool": [_DETECTING, _add_calibration_and_sparsity],
    "Droplets": [
        renaming(
            _add_monitor,
            clock="counters",
            alarm="detector_state",
            next_calibration="next_rescale",
            last_drift="change_began",
        ),
        _add_calibration,
    ],
    "Forest": [renaming(head="header", frames="scalers", variety="cardinality")],
    "HoeffdingTree": [renaming(**_TREES), _add_calibration_and_sparsity],
    "Metric": [renaming(fills="imputed")],
    "OAUE": [renaming(**_TREES, ledger="weighting"), _add_calibration_and_sparsity],
    "OzaBag": [renaming(**_SUB_ENSEMBLES), _add_calibration_and_sparsity],
    "RCD": [_DETECTING, _add_calibration_and_sparsity],
    "Spheres": [renaming(count="used")],
    "Weighting": [renaming(clock="counters")],
    # The pipeline.
    "JoinHead": [_drop_deadlines],
}


def upgrade_manifest(manifest: Fields) -> Fields:
    """`manifest` with the entries and settings that earlier releases omitted. A stage that is None starts empty."""
    defaults: Fields = {name: [] for name in ("edits", "erasures", "unannounced", "seeds", "late")}
    defaults |= {"monitors": None, "inspector": None, "clock": None, "extra": "null"}
    defaults["erased"] = np.zeros((0, 2), np.int64)
    policy = {"answers_every": 1000, "idle_seconds": None, "routes": []} | manifest["policy"]
    policy["routes"] = [{"explain": 0, "alert_rate": None} | route for route in policy["routes"]]
    return defaults | manifest | {"policy": policy}


def upgrade_page_entry(entry: list[Any]) -> list[Any]:
    """A key, its model's digests, the time of its last record, and whether it has had a label. Some may be unknown."""
    return entry + [_NO_TIME, None][len(entry) - 2 :]


class JoinColumns(NamedTuple):
    """The held rows and the early labels of a join, without its queues."""

    blocks: list[Fields]  # as `pipeline/engine/join/store.py` packs them
    held: Fields  # columns of the index of held rows
    early: Fields  # columns of the index of early labels
    early_labels: list[Any]
    early_records: list[Any]


def upgrade_join(head: Fields, blocks: list[Fields]) -> JoinColumns:
    """The join of format 1, in which a row was learnt as soon as it had its label."""
    end_counts, end_causes = np.divmod(head["endings"], 4)
    excess = max(0, end_counts.max(initial=0) - 2**31)
    held = {
        "state": np.where(head["endings"] == 0, 0, 2 + end_causes),  # 0 is WAITING, and the ended states start at 2
        "ended": np.maximum(end_counts - excess, 0),
        "size": np.concatenate([np.zeros(0, np.int64), *(block["tickets"]["size"] for block in blocks)]),
    }
    early_labels = [label for label, *_ in head["early"]]
    early_records = [record for _, *record in head["early"]]
    early = _convert_tickets(head["tickets"])
    return JoinColumns([*map(_upgrade_block, blocks)], held, early, early_labels, early_records)


def _convert_tickets(tickets: Any) -> Fields:
    times = np.where(tickets["time"] > 0, np.minimum(tickets["time"], 2**62), _NO_TIME)
    return {"id": tickets["low"], "time": times, "size": tickets["size"]}


def _upgrade_block(block: Fields) -> Fields:
    facts = _convert_tickets(block["tickets"])
    facts["time"] = np.diff(facts["time"], prepend=0)
    facts["cells"] = block["counts"]
    facts["prediction"] = block["predictions"]
    facts["rank"] = block["tickets"]["high"] % 2**16
    memos = (block["notes"] + 1).astype("<i4").view(np.uint8).reshape(-1, 4)
    return block | {"facts": facts, "memos": memos.T}
