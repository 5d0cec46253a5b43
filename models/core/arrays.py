"""Array types for Pyright and for the checks of loaded state, and two helpers for those checks.

A field may give its shape, and a record array its record type: `Annotated[F64, "node class"]`,
`Annotated[Records, NODE, "node"]`. A dimension is a number, or a name that has one length throughout its class.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Records = NDArray[np.void]
Bools = NDArray[np.bool_]
F32 = NDArray[np.float32]
F64 = NDArray[np.float64]
I16 = NDArray[np.int16]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]
U8 = NDArray[np.uint8]
U16 = NDArray[np.uint16]
U32 = NDArray[np.uint32]
U64 = NDArray[np.uint64]


def within(values: Array, start: int, stop: int) -> bool:
    """Whether every value is in `range(start, stop)`."""
    return not values.size or bool(start <= values.min() and values.max() < stop)


def is_power_of_two(length: int) -> bool:
    return length.bit_count() == 1
