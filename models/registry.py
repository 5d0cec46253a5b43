"""The learners by name. The command line, the worker, the checks and the benchmarks all read this."""

from .auto.learner import Auto
from .baselines.ddd import DDD
from .baselines.dp import DiversityPool
from .baselines.oaue import OAUE
from .baselines.ozabag import OzaBag
from .baselines.rcd import RCD
from .cdcms.learner import CDCMS
from .core.learner import Learner
from .droplets.learner import Droplets
from .htnb import HoeffdingTree

LEARNERS: dict[str, type[Learner]] = {
    "auto": Auto,
    "cdcms": CDCMS,
    "droplets": Droplets,
    "htnb": HoeffdingTree,
    "ozabag": OzaBag,
    "oaue": OAUE,
    "ddd": DDD,
    "dp": DiversityPool,
    "rcd": RCD,
}
