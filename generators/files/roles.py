"""Which of a file's columns are features, and which hold the label, the key and the id."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import SourceError
from .options import ReadOptions

LABEL_NAMES = ("target", "label", "class")


@dataclass(frozen=True)
class Roles:
    """The role of each of a file's columns, which are given by their indices in `names`."""

    names: list[str]
    features: list[int]
    label: int
    key: int | None
    id: int | None
    categorical: set[int]
    guessed: bool  # nothing but its place says that the label is the label
    passed_over: int | None  # the last column, if the label was chosen before it by its name alone
    time: int | None
    label_time: int | None

    @classmethod
    def of(cls, names: list[str], options: ReadOptions, default: str | None = None) -> Roles:
        """Find the roles from the names and the options. `default` is the label by the format's own convention."""
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise SourceError(f"more than one column is named {repeated[0]!r}")
        options = options if options.part == "rows" else _for_a_join(names, options)
        key, identifier, time, label_time, label = (
            None if name is None else find_column(names, name)
            for name in (
                *(options.key_column, options.id_column, options.time_column, options.label_time_column),
                options.target or default,
            )
        )
        aside = {key, identifier, time, label_time, *(find_column(names, name) for name in options.ignore)}
        rest = [place for place in range(len(names)) if place not in aside]
        if label is not None and label in aside:
            raise SourceError(f"column {names[label]!r} is the label, so it cannot be ignored, the key, id or time")
        if identifier is not None and (options.part == "features" or (options.part == "labels" and not rest)):
            rest, label = [*(place for place in rest if place != label), identifier], identifier
        if len(rest) < 2 and options.part != "labels":
            raise SourceError("needs at least two columns: a feature and the label")
        guessed, last = False, None
        if label is None:
            named = [place for place in rest if is_label_name(names[place])]
            if len(named) > 1 and named[-1] != rest[-1]:
                raise SourceError(f"the label may be {names[named[0]]!r} or {names[named[1]]!r}; name it with --target")
            label, guessed = (named or rest)[-1], not named
            last = None if label == rest[-1] else rest[-1]
        categorical = {find_column(names, name) for name in (*options.categorical, *options.text)}
        categorical |= {label} & {identifier}
        features = [place for place in rest if place != label and options.part != "labels"]
        last = last if features else None
        return cls(names, features, label, key, identifier, categorical, guessed, last, time, label_time)

    @property
    def is_labelled(self) -> bool:
        """In a file with no labels, the id stands in the label's place."""
        return self.label != self.id

    @property
    def converted(self) -> list[int]:
        return sorted(
            {*self.features, self.label} | {place for place in (self.time, self.label_time) if place is not None}
        )

    @property
    def note(self) -> str | None:
        """What to tell the user about a label that the file leaves in some doubt."""
        where = "the last column, " if self.guessed else "the column "
        doubtful = self.guessed or self.passed_over is not None
        return f"the label is {where}{self.names[self.label]!r}; --target names another" if doubtful else None


def _for_a_join(names: list[str], options: ReadOptions) -> ReadOptions:
    """The options for the features' file or the labels' file, which share them but not all their columns."""

    def present(*wanted: str | None) -> str | None:
        return next((name for name in wanted if name and any(same_name(name, own) for own in names)), None)

    if not (identifier := present(options.id_column, "id") or options.id_column):
        raise SourceError("has no column 'id' to join the labels by; name one with --id-column")
    if options.part == "features":
        return replace(options, id_column=identifier, target=present(options.target), label_time_column=None)
    time = options.label_time_column or present(options.time_column, "timestamp")
    target = present(options.target, "y")
    return replace(options, id_column=identifier, target=target, time_column=None, label_time_column=time)


def find_column(names: Sequence[str], wanted: str) -> int:
    if wanted in names:
        return names.index(wanted)
    matches = [index for index, name in enumerate(names) if same_name(name, wanted)]
    if len(matches) != 1:
        listed = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
        raise SourceError(f"{'more than one' if matches else 'no'} column {wanted!r} among {listed}")
    return matches[0]


def same_name(one: str, other: str) -> bool:
    return one.strip().casefold() == other.strip().casefold()


def is_label_name(name: str) -> bool:
    return name.strip(" _").casefold() in LABEL_NAMES
