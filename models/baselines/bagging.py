"""Online bagging's draws of how many times a tree learns a row. The random state is an array, so it can be stored.

A distribution is given by its tail: the probabilities of more than 0, more than 1, and so on.
"""

import math

import numpy as np

from ..core.arrays import Array
from ..core.jit import inlined

MAX_TIMES = 12  # Poisson(1) gives more for fewer than one row in ten billion
NEVER = np.zeros(MAX_TIMES)
ONCE = np.eye(MAX_TIMES)[0]


def poisson(rate: float) -> Array:
    return 1 - np.cumsum([math.exp(-rate) * rate**times / math.factorial(times) for times in range(MAX_TIMES)])


def seeded(seed: int) -> Array:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64) | np.uint64(1)  # xorshift never leaves 0


@inlined
def draw_times(random: Array, tail: Array) -> int:
    """Invert the distribution at one draw of Marsaglia's xorshift, with no branch to mispredict."""
    bits = random[0]
    bits ^= bits << np.uint64(13)
    bits ^= bits >> np.uint64(7)
    bits ^= bits << np.uint64(17)
    random[0] = bits
    uniform, times = np.int64(bits >> np.uint64(11)) * 2.0**-53, 0
    for place in range(MAX_TIMES):
        times += int(uniform < tail[place])
    return times
