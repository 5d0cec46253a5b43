"""Online classifiers, with the interfaces of scikit-learn and River. This package knows nothing of Kafka.

It offers the nine learners (also by name, in `LEARNERS`), their base class `Learner`, and the errors.
"""

from .auto.learner import Auto
from .baselines.ddd import DDD
from .baselines.dp import DiversityPool
from .baselines.oaue import OAUE
from .baselines.ozabag import OzaBag
from .baselines.rcd import RCD
from .cdcms.learner import CDCMS
from .core.learner import Learner
from .droplets.learner import Droplets
from .errors import DriftwellError, InputWarning, InvalidInputError, SnapshotError
from .htnb import HoeffdingTree
from .registry import LEARNERS

__all__ = [
    "CDCMS",
    "DDD",
    "LEARNERS",
    "OAUE",
    "RCD",
    "Auto",
    "DiversityPool",
    "DriftwellError",
    "Droplets",
    "HoeffdingTree",
    "InputWarning",
    "InvalidInputError",
    "Learner",
    "OzaBag",
    "SnapshotError",
]
