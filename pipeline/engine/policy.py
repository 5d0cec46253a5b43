"""The settings that decide outputs. A checkpoint stores them, so that a replay gives the same outputs."""

import math
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from ...models import LEARNERS, InvalidInputError, Learner, SnapshotError
from ...models.core.snapshot import Blob, pack
from .cache import ModelEntry
from .key_model import KeyModel
from .keys import Key
from .routes import LEARNER_CHOICES, NO_ROUTE, Route

_LONGEST_WAIT = 10**10  # seconds
_DEFAULT_HOLD_SECONDS = 120 * 24 * 3600  # which covers chargebacks
_DEFAULT_ASSUMPTION_SECONDS = 24 * 3600


class Policy(BaseModel):
    """The settings of an app that its outputs depend on."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    learner: str = "auto"
    parameters: dict[str, Any] = {}
    routes: list[Route] = []  # the first that matches counts
    metrics_every: int = Field(default=1000, ge=1)  # labelled rows of one key
    probabilities: bool = False
    max_keys: int = Field(default=100_000, ge=1)  # in one partition
    idle_seconds: float | None = Field(default=None, gt=0, le=_LONGEST_WAIT)  # before a key loses its model
    answers_every: int = Field(default=1000, ge=1)  # predictions
    hold_seconds: float | None = Field(default=None, ge=0, le=_LONGEST_WAIT)  # see `get_hold_seconds`
    held_bytes: int = Field(default=256 * 2**20, ge=0, le=2**40)  # in one partition
    early_label_seconds: float = Field(default=60, ge=0, le=_LONGEST_WAIT)  # a label waits for its features
    avro: bool = False  # whether values are read by their schemas, in any format; checkpoints store this name

    @model_validator(mode="after")
    def _check_learners(self) -> Self:
        for route in None, *self.routes:
            own = route or self
            try:
                own.parameters.update(_typed(own.learner or self.learner, own.parameters))
                self.new_learner(route)
            except InvalidInputError as error:
                raise InvalidInputError(f"route {route.keys!r}: {error}" if route else str(error)) from error
        return self

    @cached_property
    def seeds(self) -> dict[str, list[Blob]]:
        """The models that routes start from, by file. A checkpoint stores these too."""
        files = dict.fromkeys(route.start_from for route in self.routes if route.start_from)
        return {file: pack(KeyModel(Learner.load(Path(file)))) for file in files}

    def use_seeds(self, seeds: dict[str, list[Blob]]) -> None:
        """Take the routes' saved models from a checkpoint, as their files may have changed since."""
        vars(self)["seeds"] = seeds

    @property
    def learners(self) -> list[str]:
        """The names of all the learners that new keys can get."""
        seeded = [learner_name(ModelEntry(blobs=blobs).copy_of_learner()) for blobs in self.seeds.values()]
        return list(dict.fromkeys([self.learner, *(route.learner or self.learner for route in self.routes), *seeded]))

    @property
    def reads_plainly(self) -> bool:
        return all(route.reads_plainly for route in self.routes)

    @property
    def routes_with_default(self) -> list[Route]:
        """`routes`, and `NO_ROUTE` unless one of them takes every key."""
        has_default_route = any(route.keys == "*" for route in self.routes)
        return self.routes if has_default_route else [*self.routes, NO_ROUTE]

    def get_hold_seconds(self, assumes_label: bool) -> float:
        """How long a row waits for its label. `assumes_label` says whether its route has `label_on_expiry`."""
        if self.hold_seconds is not None:
            return self.hold_seconds
        return _DEFAULT_ASSUMPTION_SECONDS if assumes_label else _DEFAULT_HOLD_SECONDS

    @cached_property
    def hold_times(self) -> list[float]:
        """`get_hold_seconds` of each route that a record can take."""
        return [self.get_hold_seconds(route.label_on_expiry is not None) for route in self.routes_with_default]

    @cached_property
    def timeouts(self) -> list[int]:
        """The milliseconds after which rows or keys expire, for the clock, which needs at least one."""
        timeouts = [seconds for seconds in (*self.hold_times, self.idle_seconds) if seconds]
        return [math.ceil(1000 * seconds) for seconds in timeouts or [_DEFAULT_ASSUMPTION_SECONDS]]

    def route_of(self, key: Key) -> Route:
        """The route of a record's key, or of a model's. A shared model is named by its route's pattern."""
        if len(self.routes) > 1 and key in self._shared_routes:
            return self._shared_routes[key]
        for route in self.routes:
            if route.keys == "*":
                return route
            text = (key or b"").decode(errors="replace")
            if text == route.keys or fnmatchcase(text, route.keys):
                return route
        return NO_ROUTE

    @cached_property
    def _shared_routes(self) -> dict[Key, Route]:
        firsts = {route.keys.encode(): route for route in reversed(self.routes)}
        return {name: route for name, route in firsts.items() if name and route.model_per == "partition"}

    def model_keys(self, keys: Sequence[Key]) -> Sequence[Key]:
        """The model of each key. One that a partition shares has no key, or else its route's pattern."""
        if all(route.model_per == "key" for route in self.routes):
            return keys
        keyless = self.route_of(None)
        return [
            key if route.model_per == "key" else None if route is keyless else route.keys.encode()
            for key, route in zip(keys, map(self.route_of, keys), strict=True)
        ]

    def with_routes(self, routes: list[Route]) -> Policy:
        return Policy(**self.model_dump(exclude={"routes"}), routes=routes)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> tuple[Policy, list[str]]:
        """The policy of a checkpoint, and the names of any settings in it that only a newer release knows."""
        unknown = []

        def known(settings: dict[str, Any], blank: BaseModel) -> dict[str, Any]:
            names = blank.model_dump().keys()
            unknown.extend(settings.keys() - names)
            return {name: value for name, value in settings.items() if name in names}

        routes = [known(route, NO_ROUTE) for route in stored["routes"]]
        try:
            return cls.model_validate(known(stored, cls.model_construct()) | {"routes": routes}), sorted(set(unknown))
        except ValueError as error:
            raise SnapshotError("it has settings that only a newer Driftwell knows") from error

    def reads_as(self, other: Policy) -> bool:
        """Whether both policies decode and route every record alike."""
        parts = {"routes", "avro"}
        return self is other or self.model_dump_json(include=parts) == other.model_dump_json(include=parts)

    def same_as(self, other: Policy) -> bool:
        """Whether both give the same outputs."""
        # As JSON, since Python takes the label true for the label 1.
        return self is other or (self.model_dump_json(), self.seeds) == (other.model_dump_json(), other.seeds)

    def changes_from(self, old: Policy) -> list[str]:
        """The names of the settings that differ. A route's are named one by one."""
        return list(dict.fromkeys(self._changes_from(old)))

    def _changes_from(self, old: Policy) -> Iterator[str]:
        yield from (name for name, value in old if name != "routes" and value != getattr(self, name))
        before, after = ({route.keys: route.model_dump() for route in policy.routes} for policy in (old, self))
        if list(before) != list(after):
            yield "routes"
        for keys in before | after:
            was, now = before.get(keys, NO_ROUTE.model_dump()), after.get(keys, NO_ROUTE.model_dump())
            yield from (name for name in now if name != "keys" and repr(now[name]) != repr(was[name]))
        if old.seeds != self.seeds:
            yield "start_from"

    def new_learner(self, route: Route | None) -> Learner:
        """A blank learner. A route that keeps the policy's learner also keeps the parameters that it does not set."""
        name = (route and route.learner) or self.learner
        inherited = self.parameters if name == self.learner else {}
        return LEARNERS[name](**inherited | (route.parameters if route else {}))


def learner_name(learner: Learner) -> str:
    return next(name for name, cls in LEARNERS.items() if cls is type(learner))


def consequences(changes: list[str]) -> str:
    """What becomes of the existing models when these settings change."""
    said = ["Existing models keep all that they have learnt"]
    if {"routes", *LEARNER_CHOICES} & {*changes}:
        said.append("they also keep their learner and its parameters until `driftwell models reset`")
    if {"features", "ignore", "schema"} & {*changes}:
        said.append("to them a feature that has gone is missing, and one with a new name or type is new")
    if "model_per" in changes:
        said.append("those that records no longer reach are kept, but lie idle")
    if {"id", "model_per"} & {*changes}:
        said.append("rows that are held already wait under their old id and model")
    return "; ".join(said)


def _typed(learner: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters as the types that the learner declares, since flags and variables give only text."""
    if learner not in LEARNERS:
        raise InvalidInputError(f"unknown learner {learner!r}; choose from {', '.join(LEARNERS)}")
    types, typed = LEARNERS[learner].parameter_types(), {}
    for name, value in parameters.items():
        if name not in types:
            owners = [other for other in LEARNERS if name in LEARNERS[other].parameter_types()]
            hint = f". For {name}, set the learner to {' or '.join(owners)}" if owners else ""
            raise InvalidInputError(f"{learner} has no parameter {name!r}; it has {', '.join(sorted(types))}{hint}")
        try:
            typed[name] = TypeAdapter(types[name]).validate_python(value)
        except ValidationError as error:
            raise InvalidInputError(f"{name}: {error.errors()[0]['msg']}") from error
    return typed
