"""The CDCMS paper's experiments, and an ablation."""

from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....generators import open_source
from ....generators.synthetic.stream import FAMILIES
from ....models import LEARNERS, DriftwellError
from ...engine.policy import Policy
from ..inputs import Input
from ..run import Evaluation
from ..timeline import Timeline
from . import cdcms_paper as paper
from .parallel import run_all

ABLATIONS = {
    "no memory": {"memory_multiplier": 0},
    "no clustering": {"clustering": False},
    "no diverse ensemble": {"diverse_ensemble": False},
}
_ROWS_FOR_TABLE_II = 1_000_000


class Job(NamedTuple):
    source: str
    seed: int
    contenders: tuple[str, ...]


class Run(NamedTuple):
    summary: dict[str, Any]
    timeline: Timeline


Runs = dict[str, list[Run]]  # by contender, in the order of the seeds


@cache
def concept_differences(family_name: str) -> list[list[float]]:
    """Eq. 6 in per cent, laid out as the paper's Table II."""
    family = FAMILIES[family_name]
    columns = family.draw(np.random.default_rng(1), _ROWS_FOR_TABLE_II)
    labels = [concept(columns) for concept in family.concepts.values()]
    return [[100 * float(np.mean(own != earlier)) for earlier in labels[:at]] for at, own in enumerate(labels) if at]


def find_real_streams(folder: Path) -> dict[str, str]:
    """The paper's real streams that a folder has, by the beginnings of the files' names."""
    files = sorted((file for file in folder.iterdir() if file.is_file()), key=lambda file: file.stat().st_size)
    found = {name: str(file) for name in paper.TABLE_IV for file in files if file.name.lower().startswith(name)}
    if not found:
        raise DriftwellError(f"no file in {folder} has a name that begins with {', '.join(paper.TABLE_IV)}")
    return found


def run_experiments(synthetic: list[str], real: dict[str, str], seeds: int) -> dict[str, Runs]:
    """By stream. A file is the same for every seed, so only the learners that draw lots run on it again."""
    random = tuple(name for name in paper.LEARNERS if _has_seed(name))
    jobs = [Job(path, seed, random if seed else paper.LEARNERS) for seed in range(seeds) for path in real.values()]
    jobs += [Job(name, seed, (*paper.LEARNERS, *ABLATIONS)) for seed in range(seeds) for name in synthetic]
    by_source: dict[str, Runs] = defaultdict(lambda: defaultdict(list))
    for job, runs in zip(jobs, run_all(_run, jobs, "CDCMS and its baselines"), strict=True):
        for contender, run in zip(job.contenders, runs, strict=True):
            by_source[job.source][contender] += [run] * (1 if job.source in synthetic or contender in random else seeds)
    return {name: dict(by_source[real.get(name, name)]) for name in [*synthetic, *real]}


def _has_seed(learner: str) -> bool:
    return "seed" in LEARNERS[learner].parameter_types()


def _policy(contender: str, seed: int) -> Policy:
    if contender in ABLATIONS:
        return Policy(learner="cdcms", parameters=ABLATIONS[contender])
    return Policy(learner=contender, parameters={"seed": seed} if _has_seed(contender) else {})


def _run(job: Job) -> list[Run]:
    seed = job.seed + 1
    evaluations = [Evaluation(job.source, _policy(contender, seed)) for contender in job.contenders]
    for rows in map(Input.of, open_source(job.source, seed=seed).chunks()):
        for evaluation in evaluations:
            evaluation.feed(rows)
    return [Run(evaluation.summary(), evaluation.timeline) for evaluation in evaluations]
